-- As much of Redis as `merge.lua` uses, with nothing expiring. The `fleet` test has the real one.

local data, commands = {}, {}

local function hash(key)
  data[key] = data[key] or {}
  return data[key]
end

function commands.TIME() return { "1", "0" } end
function commands.PEXPIRE() return 1 end
function commands.PTTL() return 0 end
function commands.GETRANGE(key, first, last) return (data[key] or ""):sub(first + 1, last + 1) end
function commands.SET(key, value) data[key] = value end
function commands.HGET(key, field) return hash(key)[field] or false end
function commands.HMGET(key, a, b) return { commands.HGET(key, a), commands.HGET(key, b) } end
function commands.XADD(key, _, _, _, id, ...) table.insert(hash(key), { id, { ... } }) end

function commands.DEL(...)
  for _, key in ipairs { ... } do data[key] = nil end
end

function commands.HSET(key, field, value, ...)
  hash(key)[field] = tostring(value)
  if ... then commands.HSET(key, ...) end
end

function commands.HINCRBY(key, field, amount)
  commands.HSET(key, field, hash(key)[field] + amount)
  return tonumber(hash(key)[field])
end

function commands.XRANGE(key, first, _, _, count)
  local start = tonumber(first:match("^%d+"))
  return table.move(hash(key), start, start + count - 1, 1, {})
end

function commands.SCAN()
  local keys = {}
  for key in pairs(data) do keys[#keys + 1] = key end
  return { "0", keys }
end

local function call(name, ...) return commands[name](...) end

return { call = call, pcall = call }
