-- A new owner puts in its token, and learns what the copy is worth.
call('HSET', meta, 'token', ARGV[1], 'position', found[2] or '0')
return {found[3] or '', found[2] or '0', found[4] or '1', call('HGET', meta, 'completeAt') or '0'}
