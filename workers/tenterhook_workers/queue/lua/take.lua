#!lua flags=allow-oom
-- Takes the batch that an arq job points at, closing it. With no job named, it is the first that has no lock.
-- ARGV: prefix, token, lease in ms, and perhaps a batch and its job.
-- Returns whether to come back for another, and the batch unless its job is stale.
local token, lease_ms, id, job = ARGV[2], assert(tonumber(ARGV[3])), ARGV[4], ARGV[5]

local function first_unlocked()
  for _, each in ipairs(redis.call('ZRANGE', JOBS, 0, 15)) do
    if redis.call('EXISTS', lock_key(each)) == 0 then return string.match(each, '(%d+)%.%d+$'), each end
  end
end

if not job then id, job = first_unlocked() end
if not job then return {false, false} end

-- From here on the lease stands in for the job, so a running job never hides a waiting one from arq.
forget_job(job)
local more = redis.call('ZCARD', JOBS) > 0
if redis.call('HGET', batch_key(id), 'job') ~= job then return {more, false} end
redis.call('HDEL', batch_key(id), 'job')
local turn = math.max(this_turn(), tonumber(redis.call('ZSCORE', WAITING, id)))
redis.call('HSET', STATE, 'turn', turn)
redis.call('ZREM', WAITING, id)
redis.call('ZREMRANGEBYSCORE', TURNS, '-inf', redis.call('EXISTS', WAITING) == 1 and turn - 1 or '+inf')
local org = redis.call('HGET', batch_key(id), 'org')
if redis.call('HGET', OPEN, org) == id then redis.call('HDEL', OPEN, org) end
return {more, lease(id, token, lease_ms)}
