-- The values of ARGV[3]'s keys, until they add up to ARGV[4] bytes.
local refused = refusal()
if refused then return refused end

local values, room = {}, tonumber(ARGV[4])
for i, key in ipairs(unpacked(ARGV[3])) do
  local value
  if byte(key) == MARK then
    value = call('HGET', bucket_key(bucket_of(key, 2)), sub(key, 2))
  else
    value = call('HGET', state, key)
  end
  values[i] = value
  if value then
    room = room - #value
    if room < 0 then break end
  end
end
return values
