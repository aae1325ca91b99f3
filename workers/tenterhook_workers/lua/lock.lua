#!lua
-- Sets arq's lock on the first of these jobs that is still queued and that no worker has locked.
-- ARGV: prefix, for how many ms, then the jobs. Returns that job's position among them, from 0, or nothing.
for i = 3, #ARGV do
  local job = ARGV[i]
  if redis.call('ZSCORE', JOBS, job) and redis.call('SET', 'arq:in-progress:' .. job, 1, 'NX', 'PX', ARGV[2]) then
    return i - 3
  end
end
return false
