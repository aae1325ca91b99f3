-- Put after the queue's common.lua in the scripts here.
local PROCESSES, TIMELINE = prefix .. 'summary:processes', prefix .. 'summary:timeline'
local DENIALS, BREAKERS = prefix .. 'summary:denials', prefix .. 'breakers'
local SUMMARY_MS, SILENT_MS = 3600000, 60000
local this_minute = math.floor(now_ms / 60000)

local function minute_key(kind, minute) return prefix .. 'summary:' .. kind .. ':' .. minute end

-- As Sample in overview.py.
local function sample()
  local events, max_events, accepted, finished, queue_full, org_full, redis_full = state(
    'events', 'max_events', 'accepted', 'finished', 'dropped:queue_full', 'dropped:org_full', 'dropped:redis_full')
  return {now_ms, events, max_events, oldest_age_ms(), accepted, finished, queue_full + org_full + redis_full}
end
