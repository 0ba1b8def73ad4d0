--uses: clock record pace limits ledger lanes slots
-- Records what became of one call: its ledger row, what it teaches the limits, and its checkpoint (ARGV[3], or '').
-- ARGV[2] is the row's detail. With no args.outcome the call goes on remotely. A holder that lost its lease may still
-- do all this. Answers -1 if the attempt counts; else it was spared, and the answer is how long the job should stand back.
-- Answers -2 if the call may have cost something and its row is gone; see stray.lua.
local free = args.outcome == 'not_sent' or args.outcome == 'refused'
local job = load(args.id)
local row, position
for index, candidate in ipairs(job and job.rows or {}) do
  if candidate.number == args.number then row, position = candidate, index end
end
if not row then return free and 0 or -2 end
if row.outcome or row.remote and not args.outcome then return -1 end
local holds_lease = job.token == args.token
-- The next poll sees the same failure, and its holder can also arrange the repeat.
if row.remote and args.code and not holds_lease and not job.finished then return -1 end

local places = row.places
local account, model = change_limit(row.pool), change_limit(row.pool, row.model)
local limit = args.scope == 'account' and account or model
if args.outcome then free_slot(row) end

local spared, stand_back = false, 0
if args.signal == 'healthy' then
  note_health(account, row.pool, row.at)
  note_health(model, row.pool, row.at)
  if args.outcome == 'bought' then
    pace.succeeded(account)
    pace.succeeded(model)
    if model.ramp and (model.pressed_until or 0) > now and pace.rate(model) == model.ramp then wake(row.pool) end
  end
elseif args.signal == 'throttle' then
  spared = true
  job.throttles = (job.throttles or 0) + 1
  model.throttles = (model.throttles or 0) + 1
  -- A late holder's call has lost its place, and counts as an old one.
  local place, beside = unpack(places and places[limit == account and 1 or 2] or { -1, math.huge })
  pace.throttled(limit, now, {
    place = place, beside = beside, units = row.units, took_ms = now - row.at,
    concurrent = args.concurrent, retry_after_ms = args.retry_after_ms, guess = pace.rate(model), stated = args.stated_rate,
  })
elseif args.signal == 'hold' then
  spared = true
  set_hold(limit, args.code, args.message)
elseif args.signal == 'outage' then
  note_outage(limit, args.code, args.message)
  job.met_outage = true
  if limit.hold and free then
    spared, stand_back = true, FIRST_PROBE_MS
  end
end
if args.pause_ms then pace.pause(limit, now, args.pause_ms) end

if args.outcome then
  row.outcome, row.code = args.outcome, args.code
  book(job, row, args.outcome, args.amount, args.images, ARGV[2], spared)
else
  row.remote = true
end
if spared then
  table.remove(job.rows, position)
  call('HDEL', job_key(job.id), 'row:' .. row.number)
else
  call('HSET', job_key(job.id), 'row:' .. row.number, ARGV[2])
end

local paid = args.outcome == 'bought' or not args.outcome
if ARGV[3] ~= '' and not spared and (holds_lease or paid and not job.parts[whole(row.call)] and row.model == route_of(job).model) then
  keep_part(job, row.call, args.answered and ANSWERED or UNDER_WAY, ARGV[3])
  -- A remote job that a late holder had handed over for this call has just lost its checkpoint.
  for _, other in ipairs(job.rows) do
    if other ~= row and other.call == row.call and not other.outcome then other.remote = nil end
  end
  -- A move makes every call again, which must neither pay twice nor get round a safety refusal.
  job.committed = job.committed or not free or args.code == 'content_safety' or nil
  if job.place ~= 'leases' and (not job.finished or not args.outcome) then
    unplace(job)
    place(job)
  end
elseif not args.outcome then
  -- Another attempt has taken this call over, so nobody will follow this remote job.
  row.remote = nil
elseif holds_lease and row.remote and job.parts[whole(row.call)] then
  -- The remote job failed and is to be sent again.
  job.parts[whole(row.call)] = nil
  call('HDEL', job_key(job.id), 'part:' .. row.call)
  job.committed = next(job.parts) and true or nil
end
save(job)
save_limits()
return spared and stand_back or -1
