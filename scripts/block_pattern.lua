-- Drops packets that contain any of the given bytes.
--
-- params, of which the first three each take a string or a list, and at least one is needed:
--   text     plain text, in exactly this letter case
--   hex      bytes in hex, as in "ff ff ff ff"
--   pattern  a Lua pattern; start it with ^ where you can, since a slow one runs out of budget
--   action   `drop`; `warn` to warn the player too; or `close` to end the session (default drop)
--
-- It looks at both directions unless it has a `from`. It sees one packet at a time, so on a raw TCP
-- stream it misses a match that is split between two reads.
--
-- Drops or closes as `blocked`.

---Lua reports a bad pattern only when a match reaches the error. This catches most errors at load.
---@param pattern string
---@return boolean
local function is_balanced(pattern)
  local bare = pattern:gsub("%%%%", "x"):gsub("%%b..", "x"):gsub("%%.", "x")
  bare = bare:gsub("%[%^?.[^%]]*%]", "x")
  return not bare:find("[%%[]") and not bare:gsub("%b()", ""):find("[()]")
end

---For each param, returns what to search for, or a false value if the entry is invalid.
---@type table<string, fun(value: string): string|false|nil>
local readers = {
  text = function(text) return text end,
  hex = function(hex) return crypto.from_hex((hex:gsub(" ", ""))) end,
  pattern = function(pattern) return is_balanced(pattern) and pattern end,
}

---@type { needle: string, plain: boolean }[]
local searches = {}
for name, values in pairs(params) do
  if name ~= "action" then
    local read = assert(readers[name], "unknown param `" .. name .. "`; "
      .. "there are `text`, `hex`, `pattern` and `action`")
    for _, value in ipairs(type(values) == "table" and values[1] and values or { values }) do
      assert(type(value) == "string", "`" .. name .. "` takes strings; put numbers in quotes")
      local needle = read(value)
      assert(needle and needle ~= "", ("`%s` has an empty or broken entry: %s"):format(name, value))
      searches[#searches + 1] = { needle = needle, plain = name ~= "pattern" }
    end
  end
end
assert(#searches > 0, "there is nothing to block; give `text`, `hex` or `pattern`")

local action = params.action
assert(action == nil or action == "drop" or action == "warn" or action == "close",
  "`action` must be drop or close, or warn")

---@param packet Packet
---@param session Session
function on_packet(packet, session)
  for _, search in ipairs(searches) do
    if packet.data:find(search.needle, 1, search.plain) then
      if action == "close" then return session:close("blocked") end
      -- A player is not to blame for what the server sends them.
      if action == "warn" and packet.from == "client" then session:warn("blocked") end
      return packet:drop("blocked")
    end
  end
end
