-- Masks words in Minetest's chat. The route's decoder is schemas/minetest.yaml.
--
-- params:
--   words  the words to mask, in ASCII letters of any case

local PIECE_HEADER = 7

local banned = {}
for _, word in ipairs(params.words) do banned[word:lower()] = true end

local function mask(word) return banned[word:lower()] and ("*"):rep(#word) end

-- A long line comes in pieces, and the server already has all but this one. A dropped piece would
-- be sent again for ever, so it becomes a Whole with the command Nothing. The server acknowledges
-- that, and never completes the line. It expects all copies of a packet to have the same length.
local function discard(packet, piece)
  local size = PIECE_HEADER + #piece.fields.body
  packet:replace(packet.data:sub(1, -size - 1) .. "\1" .. ("\0"):rep(size - 1), "long_chat")
end

---@param message Message
---@param packet Packet
function on_message(message, packet)
  if message.name ~= "Chat" then return end
  local text = message.fields.text:gsub("%a+", mask)
  if text == message.fields.text then return end

  local messages = packet.decoded.messages
  local outer = messages[#messages - 1]
  if outer.name == "Piece" then return discard(packet, outer) end
  message:set("text", text)
end
