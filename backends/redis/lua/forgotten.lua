-- From bucket ARGV[3] on, the marks that could be forgotten before time ARGV[4]. It looks further
-- only while that pays, so the sweep keeps up with any rate and costs little when idle.
local refused = refusal()
if refused then return refused end

local FEWEST_BUCKETS, MOST_BUCKETS, WORTHWHILE_PER_BUCKET = 4, 200, 2
local bucket, before, keys = tonumber(ARGV[3]) % buckets, tonumber(ARGV[4]), {}
for looked = 1, math.min(MOST_BUCKETS, buckets) do
  local fields = call('HGETALL', bucket_keys[bucket])
  for i = 1, #fields, 2 do
    if read_number('>I6', fields[i + 1]) < before then keys[#keys + 1] = fields[i] end
  end
  bucket = (bucket + 1) % buckets
  if looked >= FEWEST_BUCKETS and #keys < looked * WORTHWHILE_PER_BUCKET then return {keys, bucket, 0} end
end
return {keys, bucket, buckets > MOST_BUCKETS and 1 or 0}
