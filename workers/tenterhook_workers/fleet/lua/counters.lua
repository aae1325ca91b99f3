#!lua flags=allow-oom
-- Adds this process's counts, each at most once, and reads the totals that have changed.
-- ARGV: prefix, how many totals to keep of each counter, how many marks, how long to keep a mark in ms, the last change
-- read, how many to read, then a slot, an amount, a mark, an owner, a label and a limit for each count. A slot is
-- "END KEY", with its window's end in seconds, and an owner names its counter. The last two may be empty.
-- Returns the last change read, whether there may be more, and slots with their totals and owners; then
-- how many counts the fleet had added before this call, and after it; and whether each count was within its limit.
local TOTALS, ENDS = prefix .. 'counters:totals', prefix .. 'counters:ends'
local CHANGES, MARKS = prefix .. 'counters:changes', prefix .. 'counters:marks'
local most_totals, most_marks, mark_ms = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local last_read, page = ARGV[5], tonumber(ARGV[6])
local slots, counted_before = {}, state('counted')
local counted, fitted = counted_before, {}

local function end_of(slot) return string.match(slot, '^%d+') end
local function owners_key(slot) return prefix .. 'counters:owners:' .. end_of(slot) end
local function labels_key(slot) return prefix .. 'counters:labels:' .. end_of(slot) end

local function forget(...)
  redis.call('HDEL', TOTALS, ...)
  redis.call('ZREM', ENDS, ...)
  redis.call('ZREM', CHANGES, ...)
end

-- A counter that has too many slots in a window loses its own oldest.
local function claim(slot, owner, ends_ms)
  local owners = owners_key(slot)
  if redis.call('HSETNX', owners, slot, owner) == 0 then return end
  local owned = owners .. ':' .. owner
  local size = redis.call('RPUSH', owned, slot)
  if size == 1 then
    redis.call('PEXPIREAT', owners, ends_ms)
    redis.call('PEXPIREAT', owned, ends_ms)
  elseif size > most_totals then
    local oldest = redis.call('LPOP', owned)
    redis.call('HDEL', owners, oldest)
    redis.call('HDEL', labels_key(oldest), oldest)
    forget(oldest)
  end
end

if #ARGV > 6 then
  -- Changes are numbered from the clock, so that a reader's place still holds after Redis has lost its data.
  local change = math.max(now_us, highest(CHANGES))
  for i = 7, #ARGV, 6 do
    local slot = ARGV[i]
    local ends_ms = end_of(slot) * 1000
    local amount, mark, label, limit = ARGV[i + 1], ARGV[i + 2], ARGV[i + 4], tonumber(ARGV[i + 5])
    -- A take for a window that has just ended here would count against nothing, so it does not fit.
    local fits = not limit or redis.call('ZSCORE', MARKS, mark)
      or (ends_ms > now_ms and (redis.call('HGET', TOTALS, slot) or 0) + amount <= limit)
    fitted[#fitted + 1] = fits and 1 or 0
    if fits and ends_ms > now_ms and redis.call('ZADD', MARKS, 'NX', now_ms, mark) == 1 then
      change, counted = change + 1, counted + 1
      redis.pcall('HINCRBY', TOTALS, slot, amount) -- A total that would overflow stays as it is.
      redis.call('ZADD', ENDS, ends_ms, slot)
      redis.call('ZADD', CHANGES, change, slot)
      claim(slot, ARGV[i + 3], ends_ms)
      if label ~= '' and redis.call('HSETNX', labels_key(slot), slot, label) == 1 then
        redis.call('PEXPIREAT', labels_key(slot), ends_ms)
      end
    end
    slots[#slots + 1] = slot
  end
  redis.call('HSET', STATE, 'counted', counted)
  redis.call('SPUBLISH', prefix .. 'counted', '')

  -- A page at a time, which is as many as one call can add.
  local ended = redis.call('ZRANGE', ENDS, '-inf', now_ms, 'BYSCORE', 'LIMIT', 0, page)
  if #ended > 0 then forget(unpack(ended)) end
  local old = math.max(redis.call('ZCOUNT', MARKS, '-inf', now_ms - mark_ms), redis.call('ZCARD', MARKS) - most_marks)
  if old > 0 then redis.call('ZREMRANGEBYRANK', MARKS, 0, math.min(old, page) - 1) end
  redis.call('PEXPIRE', MARKS, mark_ms)
  local last_end_ms = highest(ENDS)
  for _, key in ipairs({TOTALS, CHANGES, ENDS}) do redis.call('PEXPIREAT', key, last_end_ms) end
end

local changed = redis.call('ZRANGE', CHANGES, '(' .. last_read, '+inf', 'BYSCORE', 'LIMIT', 0, page, 'WITHSCORES')
for i = 1, #changed, 2 do
  slots[#slots + 1], last_read = changed[i], changed[i + 1]
end
local totals = #slots > 0 and redis.call('HMGET', TOTALS, unpack(slots)) or {}
local owners = {}
for i, slot in ipairs(slots) do owners[i] = redis.call('HGET', owners_key(slot), slot) end
return {last_read, #changed == 2 * page and 1 or 0, slots, totals, owners, counted_before, counted, fitted}
