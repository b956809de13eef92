-- Up to ARGV[6] entries of index ARGV[3] that come after due ARGV[4] and key ARGV[5].
local refused = refusal()
if refused then return refused end

-- Lua's own comparison follows the locale, and Redis's order does not.
local function comes_after(a, b)
  for i = 1, math.min(#a, #b) do
    if byte(a, i) ~= byte(b, i) then return byte(a, i) > byte(b, i) end
  end
  return #a > #b
end

-- The entry that the last page ended with may be gone, so find its place among those due with it.
local index = due_key(ARGV[3])
local low, high = call('ZCOUNT', index, '-inf', '(' .. ARGV[4]), call('ZCOUNT', index, '-inf', ARGV[4])
while low < high do
  local middle = math.floor((low + high) / 2)
  if comes_after(call('ZRANGE', index, middle, middle)[1], ARGV[5]) then high = middle else low = middle + 1 end
end

local flat = call('ZRANGE', index, low, low + tonumber(ARGV[6]) - 1, 'WITHSCORES')
for i = 1, #flat, 2 do flat[i], flat[i + 1] = tonumber(flat[i + 1]), flat[i] end
return flat
