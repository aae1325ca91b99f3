#!lua flags=allow-oom
-- Every step of an approval, each with its notice. ARGV: prefix, an action, and its arguments.
-- A request is the start of its notices, and a decision is their end. Both are JSON that is never read here.
local CALLS, STATES, REQUESTS = prefix .. 'approvals:calls', prefix .. 'approvals:states', prefix .. 'approvals:requests'
local ENDS, PENDING, BYTES = prefix .. 'approvals:ends', prefix .. 'approvals:pending', prefix .. 'approvals:bytes'
-- Keys outlive their last approval by this much, so that a front end can report that it expired.
local GRACE_MS, OVERHEAD_BYTES, PAGE = 3600000, 1024, 100

local function pending_key(org) return PENDING .. ':' .. org end

local function stored(id)
  local found = id and redis.call('HGET', STATES, id)
  return found and cjson.decode(found)
end

local function in_force(id)
  return id and tonumber(redis.call('ZSCORE', ENDS, id) or 0) > now_ms and stored(id)
end

local function save(id, approval, ends_ms)
  redis.call('HSET', STATES, id, cjson.encode(approval))
  redis.call('ZADD', ENDS, ends_ms, id)
  local last_ms = highest(ENDS) + GRACE_MS
  for _, key in ipairs({CALLS, STATES, REQUESTS, ENDS, PENDING, BYTES, pending_key(approval.org)}) do
    redis.call('PEXPIREAT', key, last_ms)
  end
end

local function create(id, approval, request, ends_ms)
  redis.call('HSET', CALLS, approval.call, id)
  if approval.status == 'pending' then
    redis.call('INCRBY', BYTES, #request + OVERHEAD_BYTES)
    redis.call('HSET', REQUESTS, id, request)
    for _, key in ipairs({PENDING, pending_key(approval.org)}) do redis.call('ZADD', key, ends_ms, id) end
  end
  save(id, approval, ends_ms)
end

local function report(id, approval, ending)
  local request = approval.is_reported and redis.call('HGET', REQUESTS, id)
  if request then post_notice('[' .. request .. ',' .. ending .. ']') end
end

-- The arguments are kept only for as long as someone may need to read them.
local function end_pending(id, approval)
  if approval.status ~= 'pending' then return end
  redis.call('DECRBY', BYTES, redis.call('HSTRLEN', REQUESTS, id) + OVERHEAD_BYTES)
  redis.call('HDEL', REQUESTS, id)
  redis.call('ZREM', PENDING, id)
  redis.call('ZREM', pending_key(approval.org), id)
end

local function forget(id, approval)
  end_pending(id, approval)
  if redis.call('HGET', CALLS, approval.call) == id then redis.call('HDEL', CALLS, approval.call) end
  redis.call('HDEL', STATES, id)
  redis.call('ZREM', ENDS, id)
end

local actions = {}

-- Returns in how many ms the next expires, or -1.
function actions.expire()
  for _, id in ipairs(redis.call('ZRANGE', ENDS, '-inf', now_ms, 'BYSCORE', 'LIMIT', 0, PAGE)) do
    local approval = stored(id)
    if approval and approval.status == 'pending' then report(id, approval, '{"Status":"expired"}') end
    if approval then forget(id, approval) else redis.call('ZREM', ENDS, id) end
  end
  local next_end = redis.call('ZRANGE', ENDS, 0, 0, 'WITHSCORES')[2]
  return next_end and math.max(next_end - now_ms, 0) or -1
end

-- `call` is a digest of what an approval is bound to, and `try` is the same only for a retry of one firing.
function actions.ask(call, try, new_id, org, session, request, is_reported, lasts_ms, retry_ms, most, most_bytes)
  actions.expire()
  local used = prefix .. 'approvals:used:' .. try
  if redis.call('EXISTS', used) == 1 then return {'passed', '', ''} end
  local id = redis.call('HGET', CALLS, call)
  local approval = in_force(id)
  if approval and approval.status == 'approved' then
    forget(id, approval)
    redis.call('SET', used, '', 'PX', retry_ms)
    return {'passed', id, ''}
  elseif approval then
    return {approval.status, id, approval.reason or ''}
  end
  if redis.call('ZCOUNT', pending_key(org), '(' .. now_ms, '+inf') >= tonumber(most) then return {'org_full', '', ''} end
  if (redis.call('GET', BYTES) or 0) + #request + OVERHEAD_BYTES > tonumber(most_bytes) then return {'full', '', ''} end
  approval = {
    call = call, org = org, session = session, status = 'pending', lasts_ms = lasts_ms, is_reported = is_reported == '1',
  }
  create(new_id, approval, request, now_ms + lasts_ms)
  report(new_id, approval, '{"Status":"pending"}')
  return {'pending', new_id, ''}
end

-- Returns the status that it had and who gave it that, with the request if that was pending. Or else nothing.
function actions.decide(id, status, by, reason, decision)
  local approval = in_force(id)
  if not approval then return {} end
  if approval.status ~= 'pending' then return {approval.status, approval.by, ''} end
  local request = redis.call('HGET', REQUESTS, id)
  report(id, approval, decision)
  end_pending(id, approval)
  approval.status, approval.by, approval.reason = status, by, reason
  save(id, approval, now_ms + approval.lasts_ms)
  return {'pending', '', request}
end

function actions.is_pending(org, id)
  return tonumber(redis.call('ZSCORE', pending_key(org), id) or 0) > now_ms and 1 or 0
end

-- Of one org, or with '' of all: how many are pending, and the ids of those that expire first, each with when.
function actions.list(org, most)
  local key, from = org == '' and PENDING or pending_key(org), '(' .. now_ms
  local ids = redis.call('ZRANGE', key, from, '+inf', 'BYSCORE', 'LIMIT', 0, most, 'WITHSCORES')
  return {redis.call('ZCOUNT', key, from, '+inf'), ids}
end

function actions.read(...) return redis.call('HMGET', REQUESTS, ...) end

-- Returns what `adopt` takes after the id, or nothing if there is no such approval.
function actions.remove(id)
  local approval = stored(id)
  if not approval then return false end
  local left_ms = (redis.call('ZSCORE', ENDS, id) or 0) - now_ms
  local removed = {cjson.encode(approval), redis.call('HGET', REQUESTS, id) or '', left_ms}
  forget(id, approval)
  return removed
end

-- From another queue. If its call has been asked about here meanwhile, that request stands.
function actions.adopt(id, encoded, request, left_ms)
  local approval = cjson.decode(encoded)
  if in_force(redis.call('HGET', CALLS, approval.call)) then return end
  create(id, approval, request, now_ms + left_ms)
  redis.call('SPUBLISH', NOTICES, '') -- So that a front end learns when it expires.
end

return actions[ARGV[2]](unpack(ARGV, 3))
