-- A script with a mistake that only some packets reach, and with a slow path that others reach.

function on_packet(packet)
  local spins = 0
  while packet:byte(1) == string.byte("S") do
    spins = spins + 1
  end
  -- This takes nearly the whole budget, and so is never an error.
  if packet:byte(1) == string.byte("L") then
    for _ = 1, 120000 do spins = spins + 1 end
  end
end
