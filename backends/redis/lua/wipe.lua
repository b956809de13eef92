-- Delete some more of the shard. Once all is gone, it becomes deployment ARGV[3]'s, and 1 is returned.
local refused = refusal()
if refused then return refused end

call('HSET', meta, 'restoring', '1', 'deployment', '', 'position', '0')
call('UNLINK', state)
for _, index in ipairs(call('ZRANGE', indexes, 0, -1)) do call('UNLINK', due_key(index)) end
call('UNLINK', indexes)

local left = math.max(buckets - 5000, 0)
for bucket = left, buckets - 1 do call('UNLINK', bucket_keys[bucket]) end
call('HSET', meta, 'buckets', math.max(left, 1), 'marks', 0)
if left > 0 then return 0 end
call('HSET', meta, 'deployment', ARGV[3], 'completeAt', ARGV[4])
return 1
