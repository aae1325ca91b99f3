#!lua flags=no-writes
-- A page of dead letters, without their payloads.
-- ARGV: prefix, XRANGE or XREVRANGE, where to start and to end.
local page = {}
for _, item in ipairs(redis.call(ARGV[2], DEAD, ARGV[3], ARGV[4], 'COUNT', 100)) do
  local letter = letter_of(item)
  page[#page + 1] = {letter.id, letter.summary}
end
return page
