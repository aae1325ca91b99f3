#!lua flags=no-writes
-- The last hour of one hook or one org. ARGV: prefix, "hook" or "org", its name, then the counts wanted.
-- Returns the first minute, and the counts of each minute.
local first_minute, minutes = this_minute - SUMMARY_MS / 60000 + 1, {}
for minute = first_minute, this_minute do
  local counts = {}
  for i = 4, #ARGV do
    counts[i - 3] = tonumber(ARGV[2] == 'hook'
      and redis.call('HGET', minute_key('hooks', minute), ARGV[3] .. ' ' .. ARGV[i])
      or ARGV[2] == 'org' and redis.call('ZSCORE', minute_key(ARGV[i], minute), ARGV[3])) or 0
  end
  minutes[#minutes + 1] = counts
end
return {first_minute, minutes}
