-- Keeps a client that names its servers, as on a `prefix` route, from scanning or flooding them.
--
-- params:
--   destinations  how many addresses and ports one session may ever send to (default 16)
--   unanswered    how many packets it may send to each before that one answers (default 10)
--   first_packet  in hex, what those packets must start with, as in "ff ff ff ff" (default: any)
--
-- It has to see both directions, so give it no `from`. Sessions that were open before a reload
-- added it are exempt from `first_packet`.
--
-- Drops as `too_many_destinations`, `no_answer` or `first_packet`.

local settings = { destinations = 16, unanswered = 10, first_packet = "" }
for name, value in pairs(params) do
  assert(settings[name], "unknown param `" .. name .. "`; "
    .. "there are `destinations`, `unanswered` and `first_packet`")
  if name == "first_packet" then
    value = type(value) == "string" and crypto.from_hex((value:gsub(" ", "")))
    assert(value, '`first_packet` must be bytes in hex, in quotes: "ff ff ff ff"')
  else
    assert(math.type(value) == "integer" and value > 0, "`" .. name .. "` must be a count above 0")
  end
  settings[name] = value
end

local ANSWERED = -1

---@param session Session
function on_connect(session)
  session.state.seen_from_start = true
end

---@param packet Packet
---@param session Session
function on_packet(packet, session)
  local ip, state = packet.server_ip, session.state
  if not ip then return end -- No script has chosen a server yet.

  -- For each server, the packets sent to it so far, or ANSWERED.
  state.servers, state.count = state.servers or {}, state.count or 0
  local server = ip .. " " .. packet.server_port
  local sent = state.servers[server]
  if sent == ANSWERED then return end
  if packet.from == "server" then
    if sent then state.servers[server] = ANSWERED end
    return
  end

  local start = settings.first_packet
  if state.seen_from_start and packet.data:sub(1, #start) ~= start then
    return packet:drop("first_packet")
  end
  if not sent then
    if state.count >= settings.destinations then return packet:drop("too_many_destinations") end
    sent, state.count = 0, state.count + 1
  end
  if sent >= settings.unanswered then return packet:drop("no_answer") end
  state.servers[server] = sent + 1
end
