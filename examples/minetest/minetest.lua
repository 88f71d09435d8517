-- A decoder for the protocol of Minetest 5. Numbers are big-endian, and a packet is:
--
--   u32 0x4f457403, u16 the sender's peer id, u8 channel
--   if it is reliable:  u8 3, u16 its number on that channel
--   and then one of:    u8 0, u8 control type, ...
--                       u8 1, u16 command, ...
--                       u8 2, u16 split id, u16 count, u16 index, a piece of a command
--
-- Every packet gives one message. A split command is named by its first piece, so a filter sees it
-- without any reassembly, and can refuse the whole by rewriting that piece.

handshake = true

local PROTOCOL_ID, CHANNELS = 0x4f457403, 3
local CONTROL, ORIGINAL, SPLIT, RELIABLE = 0, 1, 2, 3
local CONTROLS = { [0] = "ack", "set_peer_id", "ping", "disco" }
local COMMANDS = {
  client = { [0x00] = "null", [0x02] = "init", [0x11] = "init2", [0x32] = "chat" },
  server = { [0x02] = "hello", [0x03] = "auth_accept", [0x0a] = "access_denied" },
}

-- How many of a channel's latest reliable packets are remembered, to recognise a resent one.
local REMEMBERED = 64

-- Reads a field that starts at byte `at`, or gives nil if the packet ends too soon.
local function read(data, format, at)
  if at + format:packsize() - 1 <= #data then return format:unpack(data, at) end
end

local function control(packet, data, at)
  local name, value = CONTROLS[data:byte(at)], read(data, ">I2", at + 1)
  if not name then return nil, "it is not a control type", "control", at - 1 end
  local field = name == "ack" and "number" or name == "set_peer_id" and "peer"
  if field and not value then return nil, "the packet ends too soon", field, at end
  packet.kind, packet.signals = "control", { disconnect = name == "disco" }
  packet.messages = { { name = name, fields = field and { [field] = value } or {} } }
  return packet
end

-- The server heeds only the first name of a connection, so a second must not change the tag.
local function init(packet, data, at, state)
  local length, start = read(data, ">xxxxxxxI2", at)
  local name = length and data:sub(start, start + length - 1)
  if not name or #name < length then return nil, "the name is cut short", "name", at - 1 end
  state.name = state.name or name
  if name ~= state.name then return nil, "the client has given another name", "name", start - 1 end
  packet.messages[1].fields, packet.signals = { name = name }, { player = name }
  return packet
end

-- The text is UTF-16. `cut` says that it goes on in further pieces, which a filter does not see.
local function chat(packet, data, at, is_resent)
  local length, characters = read(data, ">I2", at), {}
  local present = math.min(length or 0, (#data - at - 1) // 2, 1000)
  for index = 1, present do
    local unit = (">I2"):unpack(data, at + 2 * index)
    characters[index] = unit >= 0xd800 and unit <= 0xdfff and 0xfffd or unit
  end
  local text = utf8.char(table.unpack(characters))
  packet.messages[1].fields = { text = text, cut = present ~= length, resent = is_resent }
  return packet
end

-- Every reliable packet takes a slot, so that a number is forgotten before it can come round again.
local function note(packet, data, name, state)
  if not packet.number then return false end
  local slot = packet.channel * REMEMBERED + packet.number % REMEMBERED
  local before, digest = state[slot], name == "chat" and crypto.sha256(data) or nil
  state[slot] = digest
  return digest ~= nil and digest == before
end

---@type Decode
function decode(data, from, state)
  local id, peer, channel, form, at = read(data, ">I4I2BB", 1)
  if id ~= PROTOCOL_ID then return nil, "it is not Minetest's header", "protocol_id", 0 end
  if channel >= CHANNELS then return nil, "there are only 3 channels", "channel", 6 end
  local packet = { peer = peer, channel = channel }
  if form == RELIABLE then
    packet.number, form, at = read(data, ">I2B", at)
    if not form then return nil, "the packet ends too soon", "number", 8 end
  end

  local piece
  if form == SPLIT then
    local split, count, index, rest = read(data, ">I2I2I2", at)
    if not split or index >= count then return nil, "it is no piece of a split", "index", at - 1 end
    piece, at = index > 0 and { split = split, count = count, index = index }, rest
  elseif form ~= ORIGINAL and form ~= CONTROL then
    return nil, "it is not a packet type", "type", at - 2
  end

  local command = form ~= CONTROL and not piece and read(data, ">I2", at)
  local name = COMMANDS[from][command]
  local is_resent = from == "client" and note(packet, data, name, state)
  if form == CONTROL then return control(packet, data, at) end
  if piece then
    packet.messages = { { name = "piece", fields = piece } }
    return packet
  end
  -- This also refuses a first piece that leaves part of the command's number to the second.
  if not command then return nil, "the packet ends too soon", "command", at - 1 end

  packet.command_at = at
  packet.messages = { { name = name or "command", fields = { id = command } } }
  if name == "init" then return init(packet, data, at + 2, state) end
  if name == "chat" then return chat(packet, data, at + 2, is_resent) end
  if name == "auth_accept" then packet.signals = { verified = true } end
  return packet
end
