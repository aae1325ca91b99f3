#!lua flags=allow-oom
-- Takes the batch that an arq job points at, closing it. With no job named, it is the first that has no lock.
-- ARGV: prefix, token, lease in ms, and perhaps a batch and its job.
-- Returns whether to come back for another, and the batch unless its job is stale.
local token, lease_ms, id, job = ARGV[2], assert(tonumber(ARGV[3])), ARGV[4], ARGV[5]

local function first_unlocked()
  local head = redis.call('ZRANGE', JOBS, 0, 15, 'WITHSCORES')
  for i = 1, #head, 2 do
    if redis.call('EXISTS', lock_key(head[i])) == 0 then return head[i + 1], head[i] end
  end
end

if not job then id, job = first_unlocked() end
if not job then return {false, false} end

-- From here on the lease stands in for the job, so a running job never hides a waiting one from arq.
forget_job(job)
local more = redis.call('ZCARD', JOBS) > 0
if redis.call('HGET', batch_key(id), 'job') ~= job then return {more, false} end
redis.call('HDEL', batch_key(id), 'job')
redis.call('ZREM', WAITING, id)
if redis.call('HGET', STATE, 'open') == id then redis.call('HSET', STATE, 'open', 0) end
return {more, lease(id, token, lease_ms)}
