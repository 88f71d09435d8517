-- Closes the route to all but its staff, by the command `maintenance on` or `maintenance off`.
--
-- params:
--   list  the entry of `lists` that has the staff's names and addresses (default: nobody gets in)
--
-- Players who are in are kicked within a second. A new client is kicked at the first packet that
-- the script sees of it, and not refused as it connects, so that `on_kick` can tell it why. Where
-- the name comes later than that, give the script `messages` with the game's login message. A name
-- is only what the client says, so list names only if the server then checks a password.
--
-- The switch is the store's key `maintenance:ROUTE`, so it holds across a restart and in a fleet.
--
-- Closes as `maintenance`.

for name in pairs(params) do
  assert(name == "list", "unknown param `" .. name .. "`; there is only `list`")
end
local KEY, staff = "maintenance:" .. sessions.route, params.list and lists[params.list]

---@param session Session
local function check(session)
  local name = session.tags.name or ""
  session.state.checked_as = name
  if store.get(KEY) ~= true then return end
  -- A name that is spelt like a listed address is not that address.
  local is_staff = staff and (staff:has(session.ip) or (staff:has(name) and not net.key(name)))
  if not is_staff then session:close("maintenance") end
end

---@param packet Packet
---@param session Session
function on_packet(packet, session)
  if packet.from == "server" then return end
  if session.state.checked_as ~= (session.tags.name or "") then check(session) end
end

---@param session Session
function on_tick(session)
  if session.state.checked_as or session.tags.name then check(session) end
end

---@param command string
---@param switch? string
function on_command(command, switch)
  if command ~= "maintenance" then return end
  if switch and switch ~= "on" and switch ~= "off" then return nil, "write `on` or `off`" end
  if switch and not store.set(KEY, switch == "on" or nil) then return nil, "the store is full" end
  return store.get(KEY) == true and "maintenance is on" or "maintenance is off"
end
