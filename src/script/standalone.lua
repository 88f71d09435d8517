-- Prepares the globals of a file that has no hooks, and returns the function that calls into it.

local globals, string_meta, compile, handler = ...

string_meta.__index = globals.string

---@type table<string, any>
local modules = {}

---@param name string
---@return any
function globals.require(name)
  if modules[name] == nil then
    local value = compile(name)(name)
    modules[name] = value == nil or value
  end
  return modules[name]
end

---@param body function
return function(body, ...)
  local ok, thrown = xpcall(body, handler, ...)
  if not ok then handler(thrown) end -- Lua calls no handler when it is out of memory.
end
