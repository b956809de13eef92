-- The values of the keys from ARGV[2] on, until they add up to ARGV[1] bytes.
local room, values = tonumber(ARGV[1]), {}
for i = 2, #ARGV do
  values[i - 1] = call('HGET', state, ARGV[i])
  room = room - #(values[i - 1] or '')
  if room < 0 then break end
end
return with_status(values)
