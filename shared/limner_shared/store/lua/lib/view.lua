--uses: record limits ledger lanes
-- A job's state (given as JSON too), with its cost and the facts that explain why it waits.
local function view(job, state)
  local waiting
  if job.status == 'queued' then
    local route = route_of(job)
    local account, model = limit_of(route.pool), limit_of(route.pool, route.model)
    local hold = account.hold or model.hold
    waiting = {
      workers = live_workers(route.pool) > 0,
      due_ms = job.ready_at > now and job.ready_at - now or nil,
      paused = account.paused,
      hold = hold,
      throttled = account.full or model.full or math.max(account.pressed_until or 0, model.pressed_until or 0) > now,
    }
    -- A probe that is due or under way may yet clear the hold, and a fallback may take the job.
    if hold and not is_outage(hold) and not next_route(job) then
      waiting.stuck = not waiting.workers or hold.probe_at > now and not hold.probing
    end
  end
  local facts = cjson.encode({ cost = job.rows[1] and cost_of(job), waiting = waiting })
  return '{"state":' .. state .. (facts == '{}' and '' or ',') .. facts:sub(2)
end
