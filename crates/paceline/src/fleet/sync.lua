-- One sync of one process: its report, then a request for each of its lines and quotas.
-- It answers as `paceline_core::fleet::Ledger` does, whose constants are put in front of it.
--
-- KEYS[1] is the prefix of the fleet's keys:
--   members    sorted set: process, by when it was last heard
--   reports    hash: process -> "TIME REPORT"
--   pool:ID    hash: "state", "note", and member -> lease
--   leases:ID  sorted set: member, by when its lease ends
--   list:ID    sorted set: an upstream's pools that have news, by when they were listed

local call, prefix = redis.call, KEYS[1]
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- A process that is silent for this long is forgotten. Each sync clears away a few.
local MEMORY_MS, SWEEP = 5000, 8
-- A list's scores run ahead of the clock only while it gets many entries a millisecond.
local MOST_LEAD_MS = 3600000

local read = 0
local function text()
  read = read + 1
  return ARGV[read]
end
local function number() return tonumber(text()) end

local out = {}
local function put(...)
  for _, value in ipairs({ ... }) do out[#out + 1] = value end
end

-- Records are packed doubles. The first three fields of both kinds are counters.
local POOL = { 1, 2, 3, 'members', 'leased', 'modest', 'hungry', 'recovers_until', 'wait_until',
  'version', 'note_until', 'relist_at' }
local LEASE = { 1, 2, 3, 'share', 'modest', 'hungry' }

local function pack(fields, record)
  local values = {}
  for index, field in ipairs(fields) do values[index] = record[field] end
  return struct.pack('<' .. string.rep('d', #fields), unpack(values))
end

-- Raises an error on junk. No bytes make a record of zeros.
local function unpacked(fields, bytes)
  local record, values = {}, {}
  if bytes then
    assert(#bytes == 8 * #fields)
    values = { struct.unpack('<' .. string.rep('d', #fields), bytes) }
  end
  for index, field in ipairs(fields) do
    local value = values[index] or 0
    assert(value >= 0 and value < 2 ^ 53 and value % 1 == 0)
    record[field] = value
  end
  return record
end

local function require_kind(key, kind)
  local found = call('TYPE', key).ok
  if found ~= kind and found ~= 'none' then call('UNLINK', key) end
end

-- An empty report is a farewell.
local function attend(process, report)
  local members, reports = prefix .. 'members', prefix .. 'reports'
  require_kind(members, 'zset')
  require_kind(reports, 'hash')
  local gone = { process }
  if report ~= '' then
    -- A full Redis refuses this first write, and so the whole sync.
    call('ZADD', members, now, process)
    call('HSET', reports, process, string.format('%d ', now) .. report)
    call('PEXPIRE', members, MEMORY_MS)
    call('PEXPIRE', reports, MEMORY_MS)
    gone = call('ZRANGEBYSCORE', members, '-inf', now - MEMORY_MS, 'LIMIT', 0, SWEEP)
  end
  if #gone > 0 then
    call('ZREM', members, unpack(gone))
    call('HDEL', reports, unpack(gone))
  end
end

local function load(id)
  local key = prefix .. 'pool:' .. id
  local stored = call('HMGET', key, 'state', 'note')
  local pool = unpacked(POOL, stored[1])
  assert(pool.leased <= WHOLE and pool.wait_until <= now + 2 * LONGEST_WAIT_MS)
  pool.id, pool.key, pool.leases, pool.note = id, key, prefix .. 'leases:' .. id, stored[2] or ''
  if now >= pool.note_until then pool.version, pool.note = 0, '' end
  return pool
end

local function count(pool, lease, sign)
  pool.members = pool.members + sign
  pool.leased = pool.leased + sign * lease.share
  pool.modest = pool.modest + sign * lease.modest
  pool.hungry = pool.hungry + sign * lease.hungry
  assert(math.min(pool.members, pool.leased, pool.modest, pool.hungry) >= 0)
end

local function forget(pool, member)
  call('HDEL', pool.key, member)
  call('ZREM', pool.leases, member)
end

local function expire(pool)
  -- Eviction can take one of a pool's two keys and leave the other.
  assert(call('ZCARD', pool.leases) == pool.members)
  local lapsed = call('ZRANGEBYSCORE', pool.leases, '-inf', now, 'LIMIT', 0, MOST_EXPIRED)
  for _, member in ipairs(lapsed) do
    count(pool, unpacked(LEASE, assert(call('HGET', pool.key, member))), -1)
    forget(pool, member)
  end
end

local function grant(pool, member, claim)
  if pool.members == 0 and claim.held > 0 then pool.recovers_until = now + RECOVERY_MS end
  local lease = { claim[1], claim[2], claim[3], modest = claim.demand, hungry = 0 }
  local stored = call('HGET', pool.key, member)
  if stored then
    local old = unpacked(LEASE, stored)
    count(pool, old, -1)
    for index = 1, 3 do
      lease[index] = math.max(lease[index], old[index])
      pool[index] = pool[index] + (lease[index] - old[index])
    end
  end
  if claim.is_leaving then
    forget(pool, member)
    return 0
  end
  local members, left = pool.members + 1, math.max(WHOLE - pool.modest, 0)
  local level = math.floor(math.max(left / (pool.hungry + 1), WHOLE / members))
  local fair = claim.demand
  if claim.demand >= level then
    lease.modest, lease.hungry, fair = 0, 1, level
  elseif pool.hungry == 0 then
    fair = fair + math.floor(math.max(left - claim.demand, 0) / members)
  end
  lease.share = math.min(fair, WHOLE - pool.leased)
  if now < pool.recovers_until then lease.share = math.min(lease.share, claim.held) end
  count(pool, lease, 1)
  call('HSET', pool.key, member, pack(LEASE, lease))
  call('ZADD', pool.leases, now + LEASE_MS, member)
  return lease.share
end

-- Takes the claim's wait and note, and says whether to list the pool anew.
local function record(pool, claim)
  local is_news, wait_until = false, now + math.min(claim.wait_ms, LONGEST_WAIT_MS)
  if claim.wait_ms > 0 and wait_until > pool.wait_until then
    pool.wait_until, is_news = wait_until, true
  end
  if claim.version == pool.version then
    is_news = is_news or claim.version == 0 or now >= pool.relist_at
    pool.version, pool.note, pool.note_until = claim.version + 1, claim.note, now + NOTE_LIFE_MS
  end
  if is_news then pool.relist_at = now + RELIST_MS end
  return is_news
end

local function settle(member, claim)
  local pool = load(claim.pool)
  expire(pool)
  local share = grant(pool, member, claim)
  local is_news = record(pool, claim)
  call('HSET', pool.key, 'state', pack(POOL, pool), 'note', pool.note)
  -- The leases go with the state that counts them, however long ago they lapsed.
  pool.life = math.max(LEASE_MS, pool.wait_until - now, pool.note_until - now)
  call('PEXPIRE', pool.key, pool.life)
  call('PEXPIRE', pool.leases, pool.life)
  return pool, share, is_news
end

local function add_to(list, pool)
  local last = tonumber(call('ZRANGE', list, -1, -1, 'WITHSCORES')[2]) or 0
  if last > now + MOST_LEAD_MS then
    call('UNLINK', list)
    last = 0
  end
  call('ZADD', list, math.max(now, math.floor(last) + 1), pool.id)
  call('ZREMRANGEBYRANK', list, 0, -MOST_LISTED - 1)
  local life = pool.life + RELIST_MS
  if call('PTTL', list) < life then call('PEXPIRE', list, life) end
end

local function put_notice(pool)
  put(pool.id, pool.members, math.max(pool.wait_until - now, 0), pool.version, pool.note)
end

local function read_claim()
  local claim = { pool = text() }
  for _, field in ipairs({ 'demand', 'held', 1, 2, 3, 'wait_ms' }) do claim[field] = number() end
  claim.is_leaving = text() == '1'
  -- Without a note the version is empty, which reads as nil.
  claim.version = number()
  claim.note = text()
  return claim
end

local function answer()
  local member = text()
  local list = prefix .. 'list:' .. text()
  local cursor = number()
  require_kind(list, 'zset')
  for _ = 1, number() do
    local claim = read_claim()
    local is_sound, pool, share, is_news = pcall(settle, member, claim)
    if not is_sound then
      -- A pool that holds junk starts again, as after a restart.
      call('UNLINK', prefix .. 'pool:' .. claim.pool, prefix .. 'leases:' .. claim.pool)
      pool, share, is_news = settle(member, claim)
    end
    if is_news then add_to(list, pool) end
    put(share, pool.hungry, pool[1], pool[2], pool[3])
    put_notice(pool)
  end
  local listed = call('ZRANGEBYSCORE', list, cursor + 1, now + MOST_LEAD_MS, 'WITHSCORES',
    'LIMIT', 0, MOST_CLAIMS)
  local notices = {}
  for index = 1, #listed, 2 do
    cursor = math.floor(listed[index + 1])
    local is_sound, pool = pcall(load, listed[index])
    if is_sound and (pool.wait_until > now or pool.version > 0) then notices[#notices + 1] = pool end
  end
  put(cursor, #notices)
  for _, pool in ipairs(notices) do put_notice(pool) end
end

local process = text()
attend(process, text())
put(now)
while read < #ARGV do answer() end
return out
