#!lua flags=allow-oom
-- Extends leases. ARGV: prefix, lease in ms, then a batch and its token each.
-- Returns the positions, from 0, of those whose token no longer holds.
local until_ms, lost = now_ms + ARGV[2], {}
for i = 3, #ARGV, 2 do
  if redis.call('HGET', batch_key(ARGV[i]), 'token') == ARGV[i + 1] then
    redis.call('ZADD', LEASES, until_ms, ARGV[i])
  else
    lost[#lost + 1] = (i - 3) / 2
  end
end
return lost
