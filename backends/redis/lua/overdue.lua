-- The indexes with an entry due by ARGV[1], earliest first.
return with_status(call('ZRANGEBYSCORE', indexes, '-inf', ARGV[1]))
