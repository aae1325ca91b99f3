#!lua flags=allow-oom
-- Events that wait for a front end to queue them. ARGV: prefix, an action, and its arguments.
local action = ARGV[2]

if action == 'post' then return post_notice(ARGV[3]) end -- From another queue.

if action == 'post_once' then -- The event's id, until when it is not to be posted again, the notice, the bound.
  if redis.call('ZCARD', NOTICES) < tonumber(ARGV[6]) and ARGV[4] * 1000 > now_ms
    and redis.call('SET', NOTICES .. ':posted:' .. ARGV[3], '', 'NX', 'EXAT', ARGV[4]) then
    post_notice(ARGV[5])
  end
  return
end

-- Otherwise it is a take: how many, and for how many ms they are ours, then those of the last take, which are queued.
-- Returns them, and in how many ms the next is due, or -1.
if #ARGV > 4 then redis.call('ZREM', NOTICES, unpack(ARGV, 5)) end
local taken = redis.call('ZRANGE', NOTICES, '-inf', now_us, 'BYSCORE', 'LIMIT', 0, ARGV[3])
for place, notice in ipairs(taken) do redis.call('ZADD', NOTICES, now_us + ARGV[4] * 1000 + place, notice) end
local next_due = redis.call('ZRANGE', NOTICES, 0, 0, 'WITHSCORES')[2]
return {taken, next_due and math.max(math.ceil((next_due - now_us) / 1000), 0) or -1}
