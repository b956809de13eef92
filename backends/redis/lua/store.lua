-- Apply changes and move to position ARGV[3]. ARGV[4] is the time, or 0 if more is to come. Lists
-- follow, each after its length: entries to remove, pairs to write, the same two for marks, and for
-- each index its name, the keys to take out and the pairs of due and key. Returns the earliest due.
local refused = refusal()
if refused then return refused end

-- A bucket that has not been split yet holds twice this, and Redis keeps up to 128 compact.
local MARKS_PER_BUCKET = 40

-- A full Redis refuses only a script's first write, and only one that could take memory.
call('HSET', meta, 'restoring', '1')

local last = 4
local function next_list()
  local first = last + 2
  last = last + 1 + tonumber(ARGV[last + 1])
  return first, last
end

local function split_next_bucket()
  local from, to = buckets - round_size, buckets
  buckets = buckets + 1
  local fields, moved, keys = call('HGETALL', bucket_keys[from]), {}, {}
  for i = 1, #fields, 2 do
    if bucket_of(fields[i]) == to then
      keys[#keys + 1] = fields[i]
      moved[2 * #keys - 1], moved[2 * #keys] = fields[i], fields[i + 1]
    end
  end
  call_in_chunks('HSET', bucket_keys[to], moved, 1, #moved)
  call_in_chunks('HDEL', bucket_keys[from], keys, 1, #keys)
  if buckets == round_size * 2 then round_size = buckets end
end

call_in_chunks('HDEL', state, ARGV, next_list())
call_in_chunks('HSET', state, ARGV, next_list())

local marks = tonumber(call('HGET', meta, 'marks')) or 0
local first, stop = next_list()
for i = first, stop do
  marks = marks - call('HDEL', bucket_keys[bucket_of(ARGV[i])], ARGV[i])
end
first, stop = next_list()
for i = first, stop, 2 do
  marks = marks + call('HSET', bucket_keys[bucket_of(ARGV[i])], ARGV[i], ARGV[i + 1])
  if marks > buckets * MARKS_PER_BUCKET then split_next_bucket() end
end

while last < #ARGV do
  local index = ARGV[next_list()]
  call_in_chunks('ZREM', due_key(index), ARGV, next_list())
  call_in_chunks('ZADD', due_key(index), ARGV, next_list())
  local earliest = call('ZRANGE', due_key(index), 0, 0, 'WITHSCORES')[2]
  if earliest then call('ZADD', indexes, earliest, index) else call('ZREM', indexes, index) end
end

call('HSET', meta, 'position', ARGV[3], 'marks', marks, 'buckets', buckets)
if ARGV[4] ~= '0' then call('HSET', meta, 'restoring', '0', 'completeAt', ARGV[4]) end
return tonumber(call('ZRANGE', indexes, 0, 0, 'WITHSCORES')[2]) or NEVER
