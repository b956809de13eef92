-- Empty the shard. It stays with token ARGV[1], and is deployment ARGV[2]'s from time ARGV[3].
for _, index in ipairs(call('ZRANGE', indexes, 0, -1)) do call('UNLINK', due_key(index)) end
call('UNLINK', indexes, state)
call('HSET', state, '.token', ARGV[1], '.deployment', ARGV[2], '.completeAt', ARGV[3],
  '.position', '0', '.restoring', '1')
