#!lua flags=allow-oom
-- Takes batches from one hook's backlog, the longest due first.
-- ARGV: prefix, hook, token, lease in ms, pairs wanted, "1" to take batches that are not due too.
-- Returns the batches, and the ms until the next is due (nothing if there is none).
local hook, token, lease_ms, wanted = ARGV[2], ARGV[3], assert(tonumber(ARGV[4])), assert(tonumber(ARGV[5]))
local taken, bytes = {}, 0

while true do
  local first = redis.call('ZRANGE', backlog_key(hook), 0, 0, 'WITHSCORES')
  if not first[1] then return {taken, false} end
  local id, due_in_ms = first[1], math.max(0, first[2] - now_ms)
  if wanted <= 0 or bytes >= BATCH_BYTES or (due_in_ms > 0 and ARGV[6] ~= '1') then return {taken, due_in_ms} end
  redis.call('ZREM', backlog_key(hook), id)
  count_backlog(id, hook, -1)
  taken[#taken + 1] = lease(id, token, lease_ms)
  local size = redis.call('HMGET', batch_key(id), 'events', 'bytes')
  wanted, bytes = wanted - size[1], bytes + size[2]
end
