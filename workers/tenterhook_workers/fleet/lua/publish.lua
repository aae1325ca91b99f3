#!lua flags=allow-oom
-- Adds one process's last second to the fleet's summaries. Every summary is bounded, and expires.
-- ARGV: prefix, the summary (see publisher.py).
-- Returns whether it is this process's turn to sample the queue.
local summary = cmsgpack.unpack(ARGV[2])
local DENIALS_KEPT, FAILURES_KEPT = 5000, 500

local has_erasures = redis.call('EXISTS', FORGOTTEN) == 1
local function was_erased(org, session, happened_ms)
  if not has_erasures then return false end
  local erased_ms = redis.call('ZMSCORE', FORGOTTEN, subject_of(org, ''), subject_of(org, session))
  return happened_ms <= math.max(tonumber(erased_ms[1]) or 0, tonumber(erased_ms[2]) or 0)
end

if summary.about then
  redis.call('HSET', PROCESSES, summary.process, now_ms .. ' ' .. summary.about)
  redis.call('PEXPIRE', PROCESSES, SILENT_MS)
else
  redis.call('HDEL', PROCESSES, summary.process)
end

for kind, counts in pairs(summary.counts) do
  local key = minute_key(kind, this_minute)
  for field, count in pairs(counts) do redis.call('HINCRBY', key, field, count) end
  keep(key)
end

for kind, counts in pairs(summary.orgs) do
  local key = minute_key(kind, this_minute)
  for org, count in pairs(counts) do
    if not was_erased(org, '', now_ms - summary.age_ms) then redis.call('ZINCRBY', key, count, org) end
  end
  redis.call('ZREMRANGEBYRANK', key, 0, -ORGS_KEPT - 1)
  keep(key)
end

for _, failure in ipairs(summary.failures) do
  local kind, count, happened_ms, latest = unpack(failure)
  if redis.call('HLEN', FAILURES) < FAILURES_KEPT or redis.call('HEXISTS', FAILURES, kind) == 1 then
    if was_erased(latest.org_id, latest.session_id, happened_ms) then latest = {} end
    latest.at_ms = now_ms
    redis.call('HSET', FAILURES, kind, cjson.encode(latest))
    redis.call('HINCRBY', minute_key('failures', this_minute), kind, count)
    keep(FAILURES)
    keep(minute_key('failures', this_minute))
  end
end

local has_gap = summary.has_gap
if #summary.denials > 0 then
  local number = math.max(now_us, highest(DENIALS))
  for _, denial in ipairs(summary.denials) do
    local org, session, hook, happened_ms, json = unpack(denial)
    local source = string.sub(subject_of(org, hook), 1, SOURCE_LENGTH)
    number = number + 1
    if not was_erased(org, session, happened_ms) and redis.call('ZADD', DENIALS, 'NX', number, source .. json) == 1 then
      redis.call('ZADD', BY_SOURCE, 0, source .. digits(number))
      redis.call('ZINCRBY', SOURCE_SIZES, 1, source)
    end
  end
  -- The source that has the most loses its oldest, so a flood pushes out only its own.
  for _ = DENIALS_KEPT + 1, redis.call('ZCARD', DENIALS) do
    local source, size = unpack(redis.call('ZRANGE', SOURCE_SIZES, -1, -1, 'WITHSCORES'))
    local oldest = source and size ~= '1' and redis.call('ZRANGE', BY_SOURCE, '[' .. source, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
    if oldest then
      remove_denial(oldest, string.sub(oldest, SOURCE_LENGTH + 1))
    else
      remove_denial(unpack(redis.call('ZRANGE', DENIALS, 0, 0, 'WITHSCORES')))
    end
    has_gap = true
  end
  for _, key in ipairs({DENIALS, BY_SOURCE, SOURCE_SIZES}) do keep(key) end
end
if has_gap then redis.call('SET', DENIALS_GAP, '', 'PX', SUMMARY_MS) end

-- Whoever comes first samples the queue, and forgets what has gone or is old.
local next_ms = (math.floor(now_ms / SAMPLE_MS) + 1) * SAMPLE_MS
if not redis.call('SET', prefix .. 'summary:sampled', 1, 'NX', 'PXAT', next_ms) then return false end
local processes = redis.call('HGETALL', PROCESSES)
for i = 1, #processes, 2 do
  if now_ms - string.match(processes[i + 1], '%d+') > SILENT_MS then redis.call('HDEL', PROCESSES, processes[i]) end
end
local failures = redis.call('HGETALL', FAILURES)
for i = 1, #failures, 2 do
  if now_ms - cjson.decode(failures[i + 1]).at_ms > SUMMARY_MS then redis.call('HDEL', FAILURES, failures[i]) end
end
local old = redis.call('ZRANGE', DENIALS, '-inf', now_us - SUMMARY_MS * 1000, 'BYSCORE', 'LIMIT', 0, DENIALS_AT_ONCE, 'WITHSCORES')
for i = 1, #old, 2 do remove_denial(old[i], old[i + 1]) end
return true
