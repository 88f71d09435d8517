-- Hands a client's packet to each function of the API that reads text or bytes. The packet has a
-- line each for a text and a number, and then the bytes.

local addresses = net.set { "10.0.0.0/8", "2001:db8::/32" }

---@param ok boolean
---@return string? values Nothing if there are none.
local function describe(ok, ...)
  local values = table.pack(...)
  if not ok or values[1] == nil then return nil end
  for index = 1, values.n do values[index] = ("%q"):format(values[index]) end
  return table.concat(values, " ")
end

---The second call may take the short way that the first has prepared.
---@param packet Packet
---@param format string
---@param position? integer
local function check_unpack(packet, format, position)
  local stock = describe(pcall(string.unpack, format, packet.data, position))
  if position and position < -packet.len then stock = nil end
  for _ = 1, 2 do assert(describe(pcall(packet.unpack, packet, format, position)) == stock) end
end

---@param bytes string
---@param offset integer
---@param width integer
local function check_bits(bytes, offset, width)
  local msb, lsb = bits.read(bytes, offset, width), bits.read(bytes, offset, width, "lsb")
  if not msb then return assert(offset > 8 * #bytes - width) end
  for bit = 0, width - 1 do
    local byte, place = bytes:byte((offset + bit) // 8 + 1), (offset + bit) % 8
    assert(msb >> (width - 1 - bit) & 1 == byte >> (7 - place) & 1)
    assert(lsb >> bit & 1 == byte >> place & 1)
  end
end

---@param packet Packet
---@param session Session
function on_packet(packet, session)
  if packet.from == "server" or packet.len > 512 then return end
  local text, digits, bytes = packet.data:match("^([^\n]*)\n?([^\n]*)\n?(.*)")
  local number = math.tointeger(tonumber(digits) or 0.5)
  session.state.field, session.state.value = text, number or bytes
  check_unpack(packet, text, number)
  if number and number >= 0 then check_bits(bytes, number, #text % 65) end
  local spelt = crypto.from_hex(text)
  assert(not spelt or crypto.to_hex(spelt) == text:lower())
  assert(#(crypto.from_base64(text) or "") <= #text * 3 // 4)
  assert(crypto.from_base64(crypto.to_base64(bytes)) == bytes)
  assert(net.key(text) or not addresses:contains(text))
end

---@param message Message
---@param packet Packet
---@param session Session
function on_message(message, packet, session)
  local before = packet.data
  local is_set = pcall(message.set, message, session.state.field, session.state.value)
  assert(is_set or packet.data == before)
end
