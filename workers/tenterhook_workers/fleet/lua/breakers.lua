#!lua flags=allow-oom
-- Publishes this front end's newly open breakers, and reads everyone's.
-- ARGV: prefix, how long one stays open in ms, how many to keep, the last id read, then the new ones.
-- Returns an id, a breaker and the ms that it has left, for each.
local open_ms = assert(tonumber(ARGV[2]))
for i = 5, #ARGV do redis.call('XADD', BREAKERS, 'MAXLEN', '~', ARGV[3], '*', 'key', ARGV[i]) end
if #ARGV > 4 then
  redis.call('XTRIM', BREAKERS, 'MINID', '~', now_ms - open_ms)
  redis.call('PEXPIRE', BREAKERS, open_ms)
end

local found = {}
for _, item in ipairs(redis.call('XRANGE', BREAKERS, '(' .. ARGV[4], '+', 'COUNT', 500)) do
  found[#found + 1] = {item[1], item[2][2], string.match(item[1], '%d+') + open_ms - now_ms}
end
return found
