-- The typical filter that the benchmarks run.
function on_packet(packet, session)
  if packet.len > 1400 then return packet:drop("oversize") end
  local kind, flags, sequence = packet:unpack("<BBI2", 1)
  if kind == 255 and flags == 255 and sequence == 65535 then return packet:drop("marker") end
  local state = session.state
  state.packets = (state.packets or 0) + 1
end
