#!lua flags=allow-oom
-- Deletes dead letters. ARGV: prefix, then their ids. Returns how many there were.
local purged = 0
for i = 2, #ARGV do
  local item = redis.call('XRANGE', DEAD, ARGV[i], ARGV[i])[1]
  if item then
    remove_letter(DEAD, letter_of(item))
    purged = purged + 1
  end
end
admit_held(purged)
return purged
