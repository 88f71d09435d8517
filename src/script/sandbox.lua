-- The globals that scripts get. charged.lua adds those whose work is charged by size.
--
-- The host's Lua never calls a method on a string: that would reach a script's own `string` table.

local host = ...
local caught = host.caught

local library = { _VERSION = _VERSION }
for _, name in ipairs {
  "assert", "error", "getmetatable", "ipairs", "next", "pairs", "rawequal", "rawget", "rawlen",
  "rawset", "select", "tostring", "type",
} do
  library[name] = _G[name]
end
library.math = math
library.string = { char = string.char, len = string.len }
library.table = { pack = table.pack }
library.utf8 = { char = utf8.char, charpattern = utf8.charpattern, codes = utf8.codes }

-- All scripts share the metatable of strings, so none may get hold of it.
getmetatable("").__metatable = false

---@param ok boolean
local function rethrow_exhaustion(ok, ...)
  if ok then return true, ... end
  return false, caught((...))
end

function library.pcall(...)
  return rethrow_exhaustion(pcall(...))
end

---@param handler function
---@param ok boolean
local function handle(handler, ok, ...)
  if ok then return true, ... end
  local _, handled = library.pcall(handler, ...)
  return false, handled
end

-- The handler runs once the stack has unwound. Lua would run it where the error was raised, and
-- inside the budget's hook nothing is counted.
---@param body function
---@param handler function
function library.xpcall(body, handler, ...)
  if type(handler) ~= "function" then error("bad argument #2 to 'xpcall' (function expected)") end
  return handle(handler, library.pcall(body, ...))
end

-- Lua counts no steps in `__gc`, and a `__close` cannot run once the budget is spent.
---@param object table
function library.setmetatable(object, ...)
  local meta = ...
  if type(meta) == "table" and (rawget(meta, "__gc") ~= nil or rawget(meta, "__close") ~= nil) then
    error("scripts cannot have __gc or __close; clean up in on_close")
  end
  return setmetatable(object, ...)
end

return library
