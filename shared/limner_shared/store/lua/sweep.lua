--uses: clock record limits lanes ending reclaim pulse
-- Expires leases, deadlines and old jobs, and moves jobs off held models. Bounded; answers 1 if there is more to do.
local BATCH = 200
local more = 0

local function overdue(key)
  local members = call('ZRANGE', key, '-inf', now, 'BYSCORE', 'LIMIT', 0, BATCH)
  if #members == BATCH then more = 1 end
  return ipairs(members)
end

local function expire_leases(pool)
  for _, lease in overdue(pool_key('leases', pool)) do
    local job = load(lease:match('%S+'))
    reclaim(job)
    save(job)
  end
end

local function forget(job)
  for _, row in ipairs(job.rows) do free_slot(row) end
  unplace(job)
  call('ZREM', 'limner:timers', job.id)
  call('ZREM', index_key(job, job.status), job.id)
  call('DEL', job_key(job.id), job.key or job_key(job.id))
end

local function move_off(pool, model)
  local key = movable_key({ pool = pool, model = model })
  for _, id in overdue(key) do
    local job = load(id)
    if escape_route(job) then
      local since = job.ready_at
      local index, reason = escape_route(job)
      unplace(job)
      move(job, index, reason)
      place(job)
      job.ready_at = math.min(since, now)
      save(job)
      announce(job)
    else
      call('ZADD', key, now + 500, id)
    end
  end
end

if pulse(args.lease_ms) then
  for _, pool in ipairs(call('SMEMBERS', 'limner:pools')) do expire_leases(pool) end
end

for _, id in overdue('limner:timers') do
  local job = load(id)
  if job.finished then
    forget(job)
  else
    miss_deadline(job)
    save(job)
  end
end

for _, scope in ipairs(call('SMEMBERS', 'limner:holds')) do
  local pool, model = scope:match('([^:]+):?(.*)')
  for _, name in ipairs(model ~= '' and { model } or call('SMEMBERS', pool_key('models', pool))) do move_off(pool, name) end
end

save_limits()
return more
