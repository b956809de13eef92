-- Stands before every script. KEYS[1] is `<prefix>:{<kind>.<shard>}`; its hash tag keeps all of a
-- shard's keys in one slot of a cluster.
--
--   KEYS[1]          hash   token, position, deployment, restoring, completeAt, marks, buckets
--   :state           hash   every entry that is not a mark
--   :due:<index>     zset   an index's keys, by due
--   :indexes         zset   the indexes, by their earliest due
--   :m:<bucket>      hash   marks, few enough for Redis's compact encoding
local call, byte, ARGV = redis.call, string.byte, ARGV
local meta = KEYS[1]
local state, indexes = meta .. ':state', meta .. ':indexes'
local MARK, NEVER = byte('m'), 2 ^ 53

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

-- Linear hashing: buckets are split one at a time, so they stay small however many marks there are.
local round_size = 1
while round_size * 2 <= buckets do round_size = round_size * 2 end

-- The hash is the four bytes after the key's first.
local read_number = struct.unpack
local function bucket_of(key)
  local bucket = read_number('>I4', key, 2) % (round_size * 2)
  return bucket < buckets and bucket or bucket - round_size
end

-- Formatting a number costs as much as the call that it is for, so each name is made once.
local bucket_keys = setmetatable({}, {__index = function(made, bucket)
  made[bucket] = string.format('%s:m:%d', meta, bucket)
  return made[bucket]
end})

-- Lua's unpack fails at 8,000 values. An even chunk keeps pairs together.
local CHUNK = 2000
local function call_in_chunks(command, key, arguments, first, last)
  for start = first, last, CHUNK do
    call(command, key, unpack(arguments, start, math.min(start + CHUNK - 1, last)))
  end
end
