-- Stands before every script. KEYS[1] is `<prefix>:{<kind>.<shard>}`; its hash tag keeps all of a
-- shard's keys in one slot of a cluster.
--
--   KEYS[1]          hash   token, position, deployment, restoring, completeAt, marks, buckets
--   :state           hash   every entry that is not a mark
--   :due:<index>     zset   an index's keys, by due
--   :indexes         zset   the indexes, by their earliest due
--   :m:<bucket>      hash   marks, few enough for Redis's compact encoding
local call, byte, sub = redis.call, string.byte, string.sub
local meta = KEYS[1]
local state, indexes = meta .. ':state', meta .. ':indexes'
local MARK, LAST_TIMED, NEVER = byte('m'), byte('Z'), 2 ^ 53

local found = call('HMGET', meta, 'token', 'position', 'deployment', 'restoring', 'buckets')
local buckets = tonumber(found[5]) or 1

-- An owner passes its token and position. A reader passes no token, and the deployment.
local function refusal()
  if ARGV[1] == '' then
    return (found[3] ~= ARGV[2] or found[4] ~= '0') and 'restoring'
  elseif found[1] and found[1] ~= ARGV[1] then
    return 'taken'
  end
  return (not found[1] or found[2] ~= ARGV[2]) and 'moved'
end

local function due_key(index)
  return meta .. ':due:' .. index
end

local function digits(number)
  return string.format('%d', number)
end

-- Linear hashing: buckets are split one at a time, so they stay small however many marks there are.
local round_size = 1
while round_size * 2 <= buckets do round_size = round_size * 2 end

local function bucket_of(digest, start)
  local a, b, c, d = byte(digest, start, start + 3)
  local bucket = (((a * 256 + b) * 256 + c) * 256 + d) % (round_size * 2)
  return bucket < buckets and bucket or bucket - round_size
end

local bucket_prefix = meta .. ':m:'
local function bucket_key(bucket)
  return bucket_prefix .. digits(bucket)
end

-- A count, each string's length, and then the strings.
local function unpacked(blob)
  local count = struct.unpack('>I4', blob)
  local items, start = {}, 4 * count + 5
  for i = 1, count do
    local a, b, c, d = byte(blob, 4 * i + 1, 4 * i + 4)
    local stop = start + ((a * 256 + b) * 256 + c) * 256 + d
    items[i] = sub(blob, start, stop - 1)
    start = stop
  end
  return items
end

-- Lua's unpack fails at 8,000 values.
local function call_in_chunks(command, key, arguments)
  for first = 1, #arguments, 2000 do
    call(command, key, unpack(arguments, first, math.min(first + 1999, #arguments)))
  end
end

