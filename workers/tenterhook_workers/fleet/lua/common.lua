-- Put after the queue's common.lua in the scripts here.
local PROCESSES, TIMELINE = prefix .. 'summary:processes', prefix .. 'summary:samples'
local BREAKERS, FAILURES, FORGOTTEN = prefix .. 'breakers', prefix .. 'summary:failures', prefix .. 'summary:erased'
local SUMMARY_MS, SILENT_MS, SAMPLE_MS, ORGS_KEPT = 3600000, 60000, 5000, 200
local ORG_COUNTS = {'calls', 'denied', 'accepted', 'dropped'}
local this_minute = math.floor(now_ms / 60000)

local function minute_key(kind, minute) return prefix .. 'summary:' .. kind .. ':' .. minute end
local function keep(key) redis.call('PEXPIRE', key, SUMMARY_MS + 120000) end
local function highest(key) return tonumber(redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]) or 0 end
local function subject_of(org, session) return redis.sha1hex(#org .. ' ' .. org .. session) end

local NOTICES, NOTICES_KEPT_MS = prefix .. 'notices', 7 * 86400000
local function post_notice(notice)
  redis.call('ZADD', NOTICES, now_us, notice)
  redis.call('PEXPIRE', NOTICES, NOTICES_KEPT_MS)
  redis.call('SPUBLISH', NOTICES, '')
end

-- A denial is a digest of its source, which is its org and hook, and then JSON. Its score is a number from the clock.
local DENIALS, DENIALS_GAP = prefix .. 'summary:denial-list', prefix .. 'summary:denial-gap'
-- Each source's number of denials, and every source joined to each of its denials' numbers, in order.
local SOURCE_SIZES, BY_SOURCE = prefix .. 'summary:denial-sources', prefix .. 'summary:denial-index'
local SOURCE_LENGTH, DENIALS_AT_ONCE = 16, 500

local function denials_from(start, most)
  return redis.call('ZRANGE', DENIALS, start, now_us - SUMMARY_MS * 1000, 'BYSCORE', 'REV', 'LIMIT', 0, most, 'WITHSCORES')
end
local function digits(number) return string.format('%.0f', number) end
local function json_of(denial) return string.sub(denial, SOURCE_LENGTH + 1) end

local function remove_denial(denial, number)
  local source = string.sub(denial, 1, SOURCE_LENGTH)
  redis.call('ZREMRANGEBYSCORE', DENIALS, number, number)
  redis.call('ZREM', BY_SOURCE, source .. digits(number))
  if tonumber(redis.call('ZINCRBY', SOURCE_SIZES, -1, source)) <= 0 then redis.call('ZREM', SOURCE_SIZES, source) end
end
