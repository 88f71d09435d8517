-- A script with a mistake that only some packets reach.

function on_packet(packet)
  local spins = 0
  while packet:byte(1) == string.byte("S") do
    spins = spins + 1
  end
end
