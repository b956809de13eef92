-- Each index, and how many entries it has.
local flat = {}
for i, index in ipairs(call('ZRANGE', indexes, 0, -1)) do
  flat[2 * i - 1], flat[2 * i] = index, call('ZCARD', due_key(index))
end
return with_status(flat)
