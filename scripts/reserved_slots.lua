-- Turns players away once the server is full, unless they are on a list.
--
-- params:
--   slots  required; how many players make the server full. Let the game itself take more
--   list   the entry of `lists` that has the names and addresses that always get in (default vips)
--
-- It decides at the first packet that it sees of a client, by the session's `name` tag and address.
-- Where the name comes later, give the script `messages` with the game's login message. A name is
-- only what the client says, so list names only if the server then checks a password.
--
-- Server browsers take no slot if the route's decoder knows their queries. Without a decoder they
-- cannot be told from players, so give a UDP route one.
--
-- It counts live sessions, so the count is right again after a crash. A UDP player who leaves
-- without a word holds a slot until `limits.idle`.
--
-- Closes as `server_full`.

for name in pairs(params) do
  assert(name == "slots" or name == "list",
    "unknown param `" .. name .. "`; there are `slots` and `list`")
end
local slots, listed = params.slots, lists[params.list or "vips"]
assert(math.type(slots) == "integer" and slots >= 0, "`slots` is required, and must be a count")

local QUERIES = { getinfo = true, getstatus = true, unconnected_ping = true }

---@param decoded Decoded?
local function is_query(decoded)
  local message = decoded and decoded.messages[1]
  return decoded and decoded.kind == "query" or message and QUERIES[message.name]
end

---@param packet Packet
---@param session Session
function on_packet(packet, session)
  local state = session.state
  if state.has_public_slot or packet.from == "server" then return end
  local name = session.tags.name or ""
  if state.listed_as == name or is_query(packet.decoded) then return end

  -- The tag comes before the count, so that two workers cannot both give away the last slot.
  session:tag("slot", true)
  -- A name that is spelt like a listed address is not that address.
  if listed:has(session.ip) or (listed:has(name) and not net.key(name)) then
    state.listed_as = name
  elseif sessions.count { slot = true } <= slots then
    state.has_public_slot = true
  else
    session:close("server_full")
  end
end
