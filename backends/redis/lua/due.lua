-- The ARGV[1] earliest entries of the indexes that follow, each given with its own last due.
local limit, cut, entries = tonumber(ARGV[1]), NEVER, {}

local function keep_earliest()
  table.sort(entries, function(a, b) return a[1] < b[1] or (a[1] == b[1] and a[3] < b[3]) end)
  for i = #entries, limit + 1, -1 do entries[i] = nil end
  if entries[limit] then cut = entries[limit][1] - 1 end
end

local seen = 0
for i = 2, #ARGV, 2 do
  local last = string.format('%d', math.min(tonumber(ARGV[i + 1]), cut))
  local own = call('ZRANGEBYSCORE', due_key(ARGV[i]), '-inf', last, 'WITHSCORES', 'LIMIT', 0, limit)
  for j = 1, #own, 2 do
    seen = seen + 1
    entries[#entries + 1] = {tonumber(own[j + 1]), own[j], seen}
  end
  if #entries >= 2 * limit then keep_earliest() end
end
if #ARGV > 3 then keep_earliest() end

local flat = {}
for i, entry in ipairs(entries) do flat[2 * i - 1], flat[2 * i] = entry[1], entry[2] end
return with_status(flat)
