-- The values of the keys from ARGV[5] on. The first ARGV[4] are small and are all read; the others,
-- until they add up to ARGV[3] bytes.
local refused = refusal()
if refused then return refused end

local room, last_small = tonumber(ARGV[3]), 4 + tonumber(ARGV[4])
local values, n = {}, 0
for start = 5, last_small, CHUNK do
  local chunk = call('HMGET', state, unpack(ARGV, start, math.min(start + CHUNK - 1, last_small)))
  for i = 1, #chunk do values[n + i] = chunk[i] end
  n = n + #chunk
end

for i = last_small + 1, #ARGV do
  local key = ARGV[i]
  local value = call('HGET', byte(key) == MARK and bucket_keys[bucket_of(key)] or state, key)
  values[i - 4] = value
  if value then
    room = room - #value
    if room < 0 then break end
  end
end
return values
