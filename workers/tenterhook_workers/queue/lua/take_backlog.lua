#!lua flags=allow-oom
-- Takes batches from one hook's backlog.
-- ARGV: prefix, hook, token, lease in ms, pairs wanted, how many of them may be of one line, and which batches:
-- "due" ones, with orgs taking turns; the "oldest", due or not; or the oldest of the "largest" org's.
-- Returns the batches, and the ms until the next is due (nothing if there is none).
local hook, token, lease_ms, wanted = ARGV[2], ARGV[3], assert(tonumber(ARGV[4])), assert(tonumber(ARGV[5]))
local of_a_line, which = assert(tonumber(ARGV[6])), ARGV[7]
local LINE_BYTES, ORGS_COMPARED = 8 * BATCH_BYTES, 100
local taken, bytes = {}, 0

-- A worker may not have heard of the pause yet. Its sweeps have it look again.
local paused_until = redis.call('ZSCORE', PAUSED, hook)
if which == 'due' and paused_until and (paused_until == 'inf' or tonumber(paused_until) > now_ms) then
  return {taken, paused_until ~= 'inf' and paused_until - now_ms}
end

local function first(key)
  local head = redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')
  return head[1], tonumber(head[2])
end

local function first_due(org)
  local id, due_ms = first(org_backlog_key(hook, org))
  return id and due_ms <= now_ms and id
end

-- A turn lasts for a full batch's worth of events, or an org with small batches would get less than the others.
local in_turn, left_in_turn = nil, 0
local function next_in_turn()
  local id = left_in_turn > 0 and first_due(in_turn)
  if id then return id end
  in_turn = first(backlog_turns_key(hook))
  left_in_turn = in_turn and BATCH_EVENTS or 0
  return in_turn and first_due(in_turn)
end

local largest
local function next_of_largest()
  local id = largest and first(largest)
  if id then return id end
  local most = 0
  for _, org in ipairs(redis.call('ZRANGE', backlog_turns_key(hook), 0, ORGS_COMPARED - 1)) do
    local batches = redis.call('ZCARD', org_backlog_key(hook, org))
    if batches > most then most, largest = batches, org_backlog_key(hook, org) end
  end
  return largest and first(largest)
end

local function unpark(id, org)
  redis.call('ZREM', backlog_key(hook), id)
  redis.call('ZREM', org_backlog_key(hook, org), id)
  count_parked(id, hook, -1)
  local _, due_ms = first(org_backlog_key(hook, org))
  if due_ms then
    -- The clock stands still in a script, so each take adds a microsecond to go behind the one before.
    redis.call('ZADD', backlog_turns_key(hook), math.max(due_ms * 1000, now_us + #taken + 1), org)
  else
    redis.call('ZREM', backlog_turns_key(hook), org)
  end
end

local function top_up(id, line)
  for _ = redis.call('LLEN', entries_key(id)) + 1, of_a_line do
    local entry = leave_line(line, hook)
    if not entry or select(2, append(id, entry)) >= LINE_BYTES then return end
  end
end

while true do
  local id, due_ms = first(backlog_key(hook))
  if not id then return {taken, false} end
  local due_in_ms = math.max(0, due_ms - now_ms)
  if wanted <= 0 or bytes >= BATCH_BYTES or (due_in_ms > 0 and which == 'due') then return {taken, due_in_ms} end
  id = (which == 'due' and next_in_turn()) or (which == 'largest' and next_of_largest()) or id
  local about = redis.call('HMGET', batch_key(id), 'org', 'line')
  unpark(id, about[1])
  if about[2] then top_up(id, about[2]) end
  taken[#taken + 1] = lease(id, token, lease_ms)
  local size = redis.call('HMGET', batch_key(id), 'events', 'bytes')
  wanted, left_in_turn, bytes = wanted - size[1], left_in_turn - size[1], bytes + size[2]
end
