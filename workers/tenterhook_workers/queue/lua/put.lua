#!lua
-- Appends events to the open batch, each only if it fits the bound.
-- ARGV: prefix, max events, max bytes, max events of one org (0: no limit), then an org and an envelope each.
-- Returns a letter each: a(ccepted), or dropped as q(ueue_full), o(rg_full) or r(edis_full).
-- After them comes the number of events that had been accepted before.
local max_events, max_bytes, max_per_org = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
assert(max_events and max_bytes and max_per_org and #ARGV % 2 == 0, 'bad arguments')
local events, bytes, open, room, room_at = state('events', 'bytes', 'open', 'room', 'room_at')

-- INFO costs as much as the rest of a put, so its answer is spent down for 100 ms.
if math.abs(now_ms - room_at) > 100 then
  local used, allowed = memory()
  room, room_at = used and math.floor(allowed * MEMORY_SHARE - used) or 2 ^ 50, now_ms
end

-- The start of the msgpack array [time, envelope].
local stamp = '\146\203' .. struct.pack('>d', now_us)
local REASONS = {q = 'queue_full', o = 'org_full', r = 'redis_full'}
local answers, accepted, of_org, added, dropped = {}, 0, {}, {}, {}

-- Entries are gathered and written a batch at a time, since each command costs more than its data.
local entries, batch_events, batch_bytes = {}, 0, 0
if open ~= 0 then
  local size = redis.call('HMGET', batch_key(open), 'events', 'bytes')
  batch_events, batch_bytes = tonumber(size[1]), tonumber(size[2])
end

local function write_entries()
  if #entries == 0 then return end
  local is_new = open == 0
  if is_new then open = new_batch(now_ms) end
  redis.call('RPUSH', entries_key(open), unpack(entries))
  redis.call('HSET', batch_key(open), 'events', batch_events, 'bytes', batch_bytes)
  if is_new then give_job(open) end
  entries = {}
end

for i = 5, #ARGV, 2 do
  local org, size = ARGV[i], #stamp + #ARGV[i + 1]
  if max_per_org > 0 and not of_org[org] then of_org[org] = tonumber(redis.call('HGET', ORGS, org)) or 0 end
  local answer = 'a'
  if max_per_org > 0 and of_org[org] + (added[org] or 0) >= max_per_org then
    answer = 'o'
  elseif events >= max_events or bytes + size > max_bytes then
    answer = 'q'
  elseif size > room then
    answer = 'r'
  end
  if answer == 'a' then
    entries[#entries + 1] = stamp .. ARGV[i + 1]
    batch_events, batch_bytes, added[org] = batch_events + 1, batch_bytes + size, (added[org] or 0) + 1
    events, bytes, accepted, room = events + 1, bytes + size, accepted + 1, room - math.ceil(size * 1.3)
    if batch_events >= BATCH_EVENTS or batch_bytes >= BATCH_BYTES then
      write_entries()
      open, batch_events, batch_bytes = 0, 0, 0
    end
  else
    dropped[answer] = (dropped[answer] or 0) + 1
  end
  answers[#answers + 1] = answer
end

write_entries()
for org, count in pairs(added) do redis.call('HINCRBY', ORGS, org, count) end
for answer, count in pairs(dropped) do redis.call('HINCRBY', STATE, 'dropped:' .. REASONS[answer], count) end
local accepted_before = redis.call('HINCRBY', STATE, 'accepted', accepted) - accepted
redis.call('HSET', STATE, 'events', events, 'bytes', bytes, 'open', open, 'room', room, 'room_at', room_at,
  'max_events', ARGV[2], 'max_bytes', ARGV[3], 'max_per_org', ARGV[4])
return {table.concat(answers), accepted_before}
