-- A decoder in Lua, for a text protocol with a checksum, which a schema cannot describe:
--
--   SEQ COMMAND key=value key=value*CRC
--
-- SEQ counts from 0 to 65535, and CRC is the CRC-32 of all before the star, in hexadecimal.
-- Use it with `decoder: decoders/lines.lua`.

---@type Decode
function decode(data, from)
  local body, sum = data:match("^([^*]*)%*(%x%x%x%x%x%x%x%x)$")
  if not body then return nil, "there is no checksum", "crc", #data end
  if tonumber(sum, 16) ~= crypto.crc32(body) then
    return nil, "the checksum is wrong", "crc", #body + 1
  end

  local digits, name, rest = body:match("^(%d%d?%d?%d?%d?) (%u+)(.*)")
  local seq = digits and tonumber(digits)
  if not seq or seq > 65535 then return nil, "there is no number and command", "seq", 0 end

  local fields = {}
  for word in rest:gmatch("%S+") do
    local key, value = word:match("^(%l+)=(.*)")
    if not key then return nil, "an argument is not key=value", "arguments", #body - #rest end
    fields[key] = value
  end

  local joins = from == "client" and name == "JOIN"
  return {
    seq = seq,
    messages = { { name = name, fields = fields } },
    signals = { modulus = 65536, player = joins and fields.name or nil },
  }
end
