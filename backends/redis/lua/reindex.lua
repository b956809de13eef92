-- Note the earliest due of each index in ARGV, and return them: nil for an index that is empty.
local dues = {}
for i, index in ipairs(ARGV) do
  local earliest = call('ZRANGE', due_key(index), 0, 0, 'WITHSCORES')[2]
  if earliest then call('ZADD', indexes, earliest, index) else call('ZREM', indexes, index) end
  dues[i] = tonumber(earliest) or false
end
return dues
