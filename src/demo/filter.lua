-- The game server believes anything. This filter does not.
local JOIN, INPUT, SAY, PING = 1, 2, 3, 4
local FIELDS = { [JOIN] = "s1", [INPUT] = "BBBBB",
                 [SAY] = "s1", [PING] = "<I4" }
local MAX_SPEED = params.max_speed or 9

function on_connect(session)
  session.state.cheats = 0
end

function on_packet(packet, session)
  if packet.from == "server" then return end

  -- Bytes 1 and 2 count packets; byte 3 names the message.
  local id = packet:byte(3)
  local field = FIELDS[id] and packet:unpack(FIELDS[id], 4)
  if not field then return packet:drop("malformed") end

  if id == INPUT and field > MAX_SPEED then
    local data, legal = packet.data, string.char(MAX_SPEED)
    packet:replace(data:sub(1, 3) .. legal .. data:sub(5))
    session.state.cheats = session.state.cheats + 1
  end

  if id == SAY then
    local polite = field:gsub("[Nn][Oo][Oo][Bb]", "****")
    packet:replace(packet.data:sub(1, 4) .. polite)
  end
end

function on_close(session)
  local cheats = session.state.cheats
  log.info(session.ip .. " left; clamped: " .. cheats)
end
