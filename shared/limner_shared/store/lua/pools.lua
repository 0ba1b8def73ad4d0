--uses: clock pace limits lanes
-- Answers the live state of each pool in args, a map from pool to its configured models. Changes nothing.
local function limit_view(limit)
  local hold = limit.hold
  return {
    declared_rate = pace.declared(limit), learnt_rate = limit.learnt, rate = pace.rate(limit),
    concurrency = pace.concurrency(limit), overridden = (limit.set_rate or limit.set_concurrency) and true,
    in_flight = limit.flight, units_sent = limit.sent, throttles = limit.throttles,
    throttled = limit.full or math.max(limit.pressed_until or 0, limit.pause_until or 0) > now,
    hold = hold and { code = hold.code, message = hold.message, outage = is_outage(hold), since = hold.since / 1000 },
  }
end

local function pool_view(pool, models)
  local account = limit_of(pool)
  local view = { name = pool, paused = account.paused, account = limit_view(account), models = {}, workers = live_workers(pool) }
  for _, model in ipairs(models) do view.models[model] = limit_view(limit_of(pool, model)) end
  view.running = call('ZCARD', pool_key('leases', pool))
  view.remote = call('ZCARD', pool_key('polls', pool))
  view.polls_due = call('ZCOUNT', pool_key('polls', pool), '-inf', now)
  view.ready, view.delayed = 0, 0
  local oldest = now
  for _, kind in ipairs({ 'due', 'suspects' }) do
    local key = pool_key(kind, pool)
    local due = call('ZCOUNT', key, '-inf', now)
    view.ready, view.delayed = view.ready + due, view.delayed + call('ZCARD', key) - due
    if due > 0 then oldest = math.min(oldest, call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) end
  end
  for _, entry in ipairs(call('SMEMBERS', pool_key('ready', pool))) do
    local priority, model = entry:sub(1, 1), entry:sub(3)
    for _, tenant in ipairs(call('ZRANGE', turns_key(pool, priority, model), 0, -1)) do
      local lane = lane_key(pool, priority, model, tenant)
      local depth = call('ZCARD', lane)
      view.ready = view.ready + depth
      if view.models[model] then view.models[model].ready = (view.models[model].ready or 0) + depth end
      oldest = math.min(oldest, call('ZRANGE', lane, 0, 0, 'WITHSCORES')[2])
    end
  end
  view.oldest_wait_s = (now - oldest) / 1000
  return view
end

local views = {}
for pool, models in pairs(args) do views[pool] = pool_view(pool, models) end
return cjson.encode(views)
