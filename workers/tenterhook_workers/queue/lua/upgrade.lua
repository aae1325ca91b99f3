#!lua flags=allow-oom
-- Turns format 1 into format 2, all at once. Entries and dead letters keep their bytes: only keys and indexes change.
-- ARGV: prefix, format 1's prefix, the key of the format, the key of the number of shards.
-- Returns how many events were moved; -1 if there was nothing to do, or -2 if both formats hold a queue.
local old = ARGV[2]

local function mark()
  redis.call('SET', ARGV[3], 2)
  redis.call('SETNX', ARGV[4], 1)
end

-- Every script of format 1 that stores an event or a count reads this hash first, so as a string it stops them all.
local function shut_out_old_processes() redis.call('SET', old .. 'state', 'upgraded to format 2') end

if redis.call('TYPE', old .. 'state').ok ~= 'hash' then
  shut_out_old_processes()
  mark()
  return -1
end
if redis.call('HEXISTS', STATE, 'last_batch') == 1 then return -2 end

local function move(name)
  if redis.call('EXISTS', old .. name) == 1 then redis.call('RENAME', old .. name, prefix .. name) end
end

local function move_counters()
  local after = '-inf'
  while true do
    local slot = redis.call('ZRANGE', old .. 'counters:ends', after, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
    if not slot[1] then break end
    local owners, moved = 'counters:owners:' .. string.match(slot[1], '^%d+'), {}
    for _, owner in ipairs(redis.call('HVALS', old .. owners)) do
      if not moved[owner] then move(owners .. ':' .. owner) end
      moved[owner] = true
    end
    move(owners)
    after = '(' .. slot[2]
  end
  for _, name in ipairs({'totals', 'ends', 'changes', 'marks'}) do move('counters:' .. name) end
end

-- The envelope's third item. It starts after the entry's time and two array headers, which take 11 bytes.
local function org_of(entry)
  local is_read, _, _, _, org = pcall(cmsgpack.unpack_limit, entry, 3, 11)
  return is_read and type(org) == 'string' and org or ''
end

local org_bytes = {}
local function count_bytes(org, entry) org_bytes[org] = (org_bytes[org] or 0) + #entry end

-- Returns the org that all of its entries have, if there is one.
local function count_batch(id)
  local owner
  for _, entry in ipairs(redis.call('LRANGE', entries_key(id), 0, -1)) do
    if entry ~= '' then
      local org = org_of(entry)
      count_bytes(org, entry)
      owner = (owner == nil or owner == org) and org or SHARED
    end
  end
  return owner or SHARED
end

for _, name in ipairs({'state', 'orgs', 'shares', 'batches', 'dead', 'held', 'breakers'}) do move(name) end
move_counters()
redis.call('HDEL', STATE, 'open')

for _, id in ipairs(redis.call('ZRANGE', BATCHES, 0, -1)) do
  move('batch:' .. id)
  move('entries:' .. id)
  local owner, hook = count_batch(id), redis.call('HGET', batch_key(id), 'hook')
  redis.call('HSET', batch_key(id), 'org', owner)
  -- Whoever holds it can no longer settle it. Only one whose lease had run out has died.
  local leased_until = tonumber(redis.call('ZSCORE', old .. 'leases', id))
  if leased_until then
    end_lease(id)
    if leased_until < now_ms then
      redis.call('HINCRBY', batch_key(id), 'deaths', 1)
    else
      redis.call('HDEL', batch_key(id), 'alone')
    end
  end
  if hook then
    park(id, hook, tonumber(redis.call('ZSCORE', old .. 'backlog:' .. hook, id)) or now_ms)
    redis.call('ZREM', old .. 'backlog:' .. hook, id)
  else
    give_job(id, next_turn(owner))
  end
end

for _, item in ipairs(redis.call('XRANGE', HELD, '-', '+')) do
  local letter = letter_of(item)
  count_bytes(letter.org, letter.entry)
end
write_counts(ORG_BYTES, org_bytes)

for _, name in ipairs({'waiting', 'jobs', 'leases', 'backlog-events', 'backlog-bytes', 'workers'}) do
  redis.call('DEL', old .. name)
end
shut_out_old_processes()
mark()
return (state('events'))
