-- A script with a mistake that only some packets reach, and with a slow path that others reach.

function on_packet(packet)
  local spins = 0
  while packet:byte(1) == string.byte("S") do
    spins = spins + 1
  end
  -- This takes nearly the whole budget, and so is never an error.
  while packet:byte(1) == string.byte("L") and spins < 8000 do
    spins = spins + 1
  end
end
