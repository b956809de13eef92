-- The indexes with an entry due by ARGV[3], earliest first.
local refused = refusal()
if refused then return refused end

return call('ZRANGEBYSCORE', indexes, '-inf', ARGV[3])
