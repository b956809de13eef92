-- Stands before every script, after `server.py` has defined STATUS.
-- KEYS[1] starts the names of a shard's keys, which `shards.py` lists.
local call, state, indexes = redis.call, KEYS[1] .. ':state', KEYS[1] .. ':indexes'
local NEVER = 2 ^ 53

local function due_key(index)
  return KEYS[1] .. ':due:' .. index
end

-- Lua's own comparison follows the locale, and Redis's order does not.
local function comes_after(a, b)
  for i = 1, math.min(#a, #b) do
    if a:byte(i) ~= b:byte(i) then return a:byte(i) > b:byte(i) end
  end
  return #a > #b
end

-- The caller judges by the status whether the answer counts.
local function with_status(answer)
  local reply = call('HMGET', state, unpack(STATUS))
  reply[#STATUS + 1] = answer
  return reply
end

