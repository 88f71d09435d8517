-- Drops a packet whose sequence number has been seen before, from either side. It needs a decoder
-- that knows the numbers, such as a schema with `role: seq`, and takes no params.
--
-- Only the last 128 numbers are remembered, and a client can give an old packet a new number, so
-- this is no defence against replay. Do not use it with a protocol that resends a lost packet under
-- its old number: the first copy may have been lost after it passed the proxy.
--
-- Drops as `duplicate`.

for name in pairs(params) do error("unknown param `" .. name .. "`; there are none") end

-- How many more packets may lack a number before the log is told. Nil once one has had a number.
local patience = 1000 ---@type integer?

---@param packet Packet
function on_packet(packet)
  if packet.duplicate then return packet:drop("duplicate") end
  if not patience then return end
  patience = not (packet.decoded and packet.decoded.seq) and patience - 1 or nil
  if patience == 0 then log.warn("nothing is checked: the decoder finds no sequence numbers") end
end

---With this hook, a route that has no decoder is refused.
function on_message() end
