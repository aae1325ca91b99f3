#!lua flags=allow-oom
-- Moves dead letters to their hooks' backlogs, each only if it fits the bound.
-- ARGV: prefix, then their ids. Returns how many moved, how many did not fit, and how many name no hook, being unreadable.
local max_events, max_bytes, max_per_org, max_org_bytes = state('max_events', 'max_bytes', 'max_per_org', 'max_org_bytes')
local moved, refused, unreadable, open = 0, 0, 0, {}

local function fits(letter)
  local events, bytes = state('events', 'bytes')
  local of_org = tonumber(redis.call('HGET', ORGS, letter.org)) or 0
  local org_bytes = tonumber(redis.call('HGET', ORG_BYTES, letter.org)) or 0
  local more_events, more_bytes, more_of_org, more_org_bytes = 1, #letter.entry, 1, #letter.entry
  -- A held letter will take this one's place and free its own, so two full stores cannot lock each other.
  local held = first_held()
  if held and dead_has_room(#held.entry, letter) then
    more_events, more_bytes = 0, more_bytes - #held.entry
    if held.org == letter.org then more_of_org, more_org_bytes = 0, more_bytes end
  end
  local function within(count, more, max) return more <= 0 or count + more <= max end
  return within(events, more_events, max_events) and within(bytes, more_bytes, max_bytes)
    and (max_per_org == 0 or within(of_org, more_of_org, max_per_org))
    and (max_org_bytes == 0 or within(org_bytes, more_org_bytes, max_org_bytes))
end

for i = 2, #ARGV do
  local item = redis.call('XRANGE', DEAD, ARGV[i], ARGV[i])[1]
  local letter = item and letter_of(item)
  if letter and letter.hook == '' then
    unreadable = unreadable + 1
  elseif letter and fits(letter) then
    local name = letter.hook .. ' ' .. letter.org
    local id = open[name] or new_batch(now_ms, letter.org)
    open[name] = id
    local events, bytes = append(id, letter.entry)
    if events >= BATCH_EVENTS or bytes >= BATCH_BYTES then
      park(id, letter.hook, now_ms)
      open[name] = nil
    end
    count_queued(letter.org, 1, #letter.entry)
    remove_letter(DEAD, letter)
    admit_held(1)
    moved = moved + 1
  elseif letter then
    refused = refused + 1
  end
end

for name, id in pairs(open) do park(id, string.match(name, '^%S+'), now_ms) end
return {moved, refused, unreadable}
