-- Delete ARGV[3]'s keys, write ARGV[4]'s pairs, and move to position ARGV[5]. ARGV[6] is the time,
-- or 0 if more is to come. Returns the earliest due.
local refused = refusal()
if refused then return refused end

-- A bucket that has not been split yet holds twice this, and Redis keeps up to 128 compact.
local MARKS_PER_BUCKET = 40

-- A full Redis refuses only a script's first write, and only one that could take memory.
call('HSET', meta, 'restoring', '1')

local marks = tonumber(call('HGET', meta, 'marks')) or 0
local removed, written, unindexed, indexed = {}, {}, {}, {}

local function split_next_bucket()
  local from, to = buckets - round_size, buckets
  buckets = buckets + 1
  local fields, moved, digests = call('HGETALL', bucket_key(from)), {}, {}
  for i = 1, #fields, 2 do
    if bucket_of(fields[i], 1) == to then
      digests[#digests + 1] = fields[i]
      moved[#moved + 1] = fields[i]
      moved[#moved + 1] = fields[i + 1]
    end
  end
  call_in_chunks('HSET', bucket_key(to), moved)
  call_in_chunks('HDEL', bucket_key(from), digests)
  if buckets == round_size * 2 then round_size = buckets end
end

local function list_for(lists, key)
  local index = sub(key, 1, string.find(key, '\0', 1, true) - 1)
  lists[index] = lists[index] or {}
  return lists[index]
end

for _, key in ipairs(unpacked(ARGV[3])) do
  local kind = byte(key)
  if kind == MARK then
    marks = marks - call('HDEL', bucket_key(bucket_of(key, 2)), sub(key, 2))
  else
    removed[#removed + 1] = key
    if kind <= LAST_TIMED then table.insert(list_for(unindexed, key), key) end
  end
end

local pairs_given = unpacked(ARGV[4])
for i = 1, #pairs_given, 2 do
  local key, value = pairs_given[i], pairs_given[i + 1]
  local kind = byte(key)
  if kind == MARK then
    marks = marks + call('HSET', bucket_key(bucket_of(key, 2)), sub(key, 2), value)
    if marks > buckets * MARKS_PER_BUCKET then split_next_bucket() end
  else
    local n = #written
    written[n + 1], written[n + 2] = key, value
    if kind <= LAST_TIMED then
      local due = struct.unpack('>I8', value)
      local list = list_for(due == 0 and unindexed or indexed, key)
      if due ~= 0 then list[#list + 1] = digits(due) end
      list[#list + 1] = key
    end
  end
end

call_in_chunks('HDEL', state, removed)
call_in_chunks('HSET', state, written)
for index, keys in pairs(unindexed) do
  call_in_chunks('ZREM', due_key(index), keys)
  indexed[index] = indexed[index] or {}
end
for index, entries in pairs(indexed) do
  call_in_chunks('ZADD', due_key(index), entries)
  local earliest = call('ZRANGE', due_key(index), 0, 0, 'WITHSCORES')[2]
  if earliest then call('ZADD', indexes, earliest, index) else call('ZREM', indexes, index) end
end

call('HSET', meta, 'position', ARGV[5], 'marks', marks, 'buckets', buckets)
if ARGV[6] ~= '0' then call('HSET', meta, 'restoring', '0', 'completeAt', ARGV[6]) end
return tonumber(call('ZRANGE', indexes, 0, 0, 'WITHSCORES')[2]) or NEVER
