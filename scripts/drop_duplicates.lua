-- Drops a packet whose sequence number has been seen before, from either side. It needs a decoder
-- that knows the numbers, such as a schema with `role: seq`, and takes no params.
--
-- Only the last 128 numbers are remembered, and a client can give an old packet a new number, so
-- this is no defence against replay. Do not use it with a protocol that resends a lost packet under
-- its old number: the first copy may have been lost after it passed the proxy.
--
-- Drops as `duplicate`.

for name in pairs(params) do error("unknown param `" .. name .. "`; there are none") end

-- Warns after this many packets without a sequence number. Nil once a packet has had one.
local countdown = 1000 ---@type integer?

---@param packet Packet
function on_packet(packet)
  if packet.duplicate then return packet:drop("duplicate") end
  if not countdown then return end
  countdown = not (packet.decoded and packet.decoded.seq) and countdown - 1 or nil
  if countdown == 0 then log.warn("nothing is checked: the decoder finds no sequence numbers") end
end

---Defining this hook makes the proxy reject a route that has no decoder.
function on_message() end
