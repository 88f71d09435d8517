-- Builds the Minetest packets that the scripts send.
--
-- None is reliable. The two ends number their reliable packets, and one from the proxy would take
-- the number of a real one, which the receiver would then discard.

local packets = {}

local PROTOCOL_ID, SERVER = 0x4f457403, 1
local CONTROL, ORIGINAL, DISCO = 0, 1, 3
local ACCESS_DENIED, CUSTOM_REASON = 0x0a, 10
local CHAT_MESSAGE, CHAT_VERSION, SYSTEM_MESSAGE = 0x2f, 1, 3

local function to_client(command, format, ...)
  return string.pack(">I4I2BBI2" .. format, PROTOCOL_ID, SERVER, 0, ORIGINAL, command, ...)
end

-- Makes the client leave, and show `text`.
function packets.access_denied(text) return to_client(ACCESS_DENIED, "Bs2", CUSTOM_REASON, text) end

-- Shows `text` in the client's chat.
function packets.chat(text)
  local units = {}
  for _, code in utf8.codes(text) do units[#units + 1] = (">I2"):pack(math.min(code, 0xfffd)) end
  local now = math.floor(clock.unix())
  return to_client(CHAT_MESSAGE, "BBs2I2c" .. 2 * #units .. "I8",
    CHAT_VERSION, SYSTEM_MESSAGE, "", #units, table.concat(units), now)
end

-- Tells the server that the client has left. With peer 0, the server finds it by its address.
function packets.disco(peer)
  return string.pack(">I4I2BBB", PROTOCOL_ID, peer, 0, CONTROL, DISCO)
end

-- The same packet with command 0, which the server acknowledges and ignores. It keeps its length,
-- because the server drops a client whose copies of one packet differ in that.
---@param packet Packet
function packets.ignored(packet)
  local at = packet.decoded.command_at
  return packet.data:sub(1, at - 1) .. "\0\0" .. packet.data:sub(at + 2)
end

return packets
