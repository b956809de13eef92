-- Note the earliest due of each index in ARGV, and return the earliest of all.
for _, index in ipairs(ARGV) do
  local earliest = call('ZRANGE', due_key(index), 0, 0, 'WITHSCORES')[2]
  if earliest then call('ZADD', indexes, earliest, index) else call('ZREM', indexes, index) end
end
return tonumber(call('ZRANGE', indexes, 0, 0, 'WITHSCORES')[2]) or NEVER
