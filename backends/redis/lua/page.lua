-- Up to ARGV[4] entries of index ARGV[1] that come after due ARGV[2] and key ARGV[3].

-- The entry that the last page ended with may be gone, so find its place among those due with it.
local index = due_key(ARGV[1])
local low, high = call('ZCOUNT', index, '-inf', '(' .. ARGV[2]), call('ZCOUNT', index, '-inf', ARGV[2])
while low < high do
  local middle = math.floor((low + high) / 2)
  if comes_after(call('ZRANGE', index, middle, middle)[1], ARGV[3]) then high = middle else low = middle + 1 end
end

local flat = call('ZRANGE', index, low, low + tonumber(ARGV[4]) - 1, 'WITHSCORES')
for i = 1, #flat, 2 do flat[i], flat[i + 1] = tonumber(flat[i + 1]), flat[i] end
return with_status(flat)
