-- Guards a Quake 3 or OpenArena server: no oversized packets, and no remote console.
--
-- params:
--   max_size  the most bytes in a client's packet (default 1400)

local CONNECTIONLESS = 0xffffffff
local max_size = params.max_size or 1400

-- In a room any member may host, and so answer as a server does. A real server ignores these.
local ANSWERS = {
  challengeResponse = true, connectResponse = true, infoResponse = true, statusResponse = true,
  print = true,
}

---@param packet Packet
---@param session Session
function on_packet(packet, session)
  if packet.from == "server" then return end
  if packet.len > max_size then return packet:drop("oversize") end
  if packet:unpack("<I4") ~= CONNECTIONLESS then return end

  -- The server skips spaces, quotes and comments before a command, so only known ones pass.
  local command = packet.data:match("^%a+", 5)
  if command == "connect" or command == "disconnect" then return end
  if command == "getinfo" or command == "getstatus" or command == "getchallenge" then return end
  if session.room and ANSWERS[command] then return end
  log.info("refused", command or "an unreadable command", "from", session.ip)
  packet:drop("command")
end
