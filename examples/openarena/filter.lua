-- Tells players from onlookers, and limits how often a client may ask for the server's status.
-- The route's decoder names each connectionless command, so this script parses nothing.

local queries = limit.new { name = "queries", rate = 1, burst = 5 }

---@param message Message
---@param packet Packet
---@param session Session
function on_message(message, packet, session)
  if packet.from == "server" then
    -- The inspector shows the tag beside the session.
    if message.name == "connectResponse" then session:tag("role", "player") end
  elseif message.name == "getstatus" or message.name == "getinfo" then
    -- The server sees every client at the proxy's address, so only the proxy can limit each.
    if not queries:take(net.key(session.ip)) then return packet:drop("query_flood") end
  end
end
