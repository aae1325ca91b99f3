#!lua flags=allow-oom
-- Books time under a rate, as `Rates.reserve` does in one process.
-- ARGV: prefix, whose rate, microseconds to book, how late a booking may be and still follow on from the last.
-- Returns the microseconds until that time begins.
local key = prefix .. 'rate:' .. ARGV[2]
local begins_us = tonumber(redis.call('GET', key)) or 0
if begins_us < now_us - ARGV[4] then begins_us = now_us end
local ends_us = begins_us + ARGV[3]
redis.call('SET', key, digits(ends_us), 'PXAT', math.ceil((ends_us + ARGV[4]) / 1000) + 1)
return math.max(0, begins_us - now_us)
