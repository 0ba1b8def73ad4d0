--uses: clock record assets lanes ending
-- Ends a delivery: finishes the job if args.status is set, else puts it back for args.delay_ms.
-- ARGV[2] is the result (so far), ARGV[3] the adjustments, then a checkpoint for each of args.parts, then new assets.
-- Images were paid for, so they reach the library even from a holder that lost its lease. Answers the job's status, or 'lost'.
local parts = args.parts or {}
for index = 4 + #parts, #ARGV do add_asset(ARGV[index]) end

local job = load(args.id)
if not job or job.token ~= args.token then return 'lost' end
unplace(job)
for index, part in ipairs(parts) do keep_part(job, part[1], part[2] and ANSWERED or UNDER_WAY, ARGV[3 + index]) end
local result = ARGV[2] ~= '' and ARGV[2] or nil
local fallback = args.may_move and not job.finished and next_route(job)

if job.finished then
  if remote_rows(job) > 0 then place(job) end
elseif fallback then
  move(job, fallback, args.error.code .. ': ' .. args.error.message)
  place(job)
else
  if ARGV[3] ~= '' then call('HSET', job_key(job.id), 'adjustments', ARGV[3]) end
  if args.status then
    -- Checkpoints hold the provider's signed URLs, and have done their work.
    for part in pairs(job.parts) do call('HDEL', job_key(job.id), 'part:' .. part) end
    job.progress = nil
    finish(job, args.status, args.error, result, args.with_charges)
  else
    if result then call('HSET', job_key(job.id), 'result', result) end
    local route = route_of(job)
    route.calls, route.ceiling = args.calls or route.calls, args.ceiling or route.ceiling
    job.note, job.progress = args.note, args.progress
    if args.send_in_ms then job.send_at = math.max(job.send_at or 0, now + args.send_in_ms) end
    place(job, job.send_at and not has_work_in_hand(job) and math.max(args.delay_ms or 0, job.send_at - now) or args.delay_ms)
    announce(job)
  end
end
save(job)
return job.status
