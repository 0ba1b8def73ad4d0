--uses: clock record view
-- Answers {view, fields} for each id in args, or false where there is no such job.
local replies = {}
for index, id in ipairs(args) do
  local job, state = load(id)
  replies[index] = job and { view(job, state), call('HGETALL', job_key(id)) } or false
end
return replies
