-- Drops packets that are larger than any that the game sends.
--
-- params:
--   max         the most bytes in a client's packet (default 1400)
--   server_max  the most bytes in a server's packet (default: no limit)
--
-- Drops as `oversize`.

local settings = { max = 1400, server_max = math.huge }
for name, value in pairs(params) do
  assert(settings[name], "unknown param `" .. name .. "`; there are `max` and `server_max`")
  assert(math.type(value) == "integer" and value > 0, "`" .. name .. "` must be a count of bytes")
  settings[name] = value
end

local max_len = { client = settings.max, server = settings.server_max }

---@param packet Packet
function on_packet(packet)
  if packet.len > max_len[packet.from] then packet:drop("oversize") end
end
