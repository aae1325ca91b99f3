#!lua
-- Sets arq's lock on the first of these jobs that is still queued and that no worker has locked, and returns it.
-- ARGV: prefix, for how many ms, then the jobs.
for i = 3, #ARGV do
  local job = ARGV[i]
  if redis.call('ZSCORE', JOBS, job) and redis.call('SET', lock_key(job), 1, 'NX', 'PX', ARGV[2]) then return job end
end
return false
