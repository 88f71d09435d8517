-- Gives each packet of crowd.py the fate that its name stands for.

function on_message(message, packet, session)
  if packet.from == "server" then
    if message.name == "Secret" then packet:drop("secret") end
    return
  end

  -- A reload that lost the state would show as a drop that nobody expects.
  local state = session.state
  state.seen = (state.seen or 0) + 1
  if packet:unpack("<I2", 1) ~= state.seen then return packet:drop("out_of_step") end

  if message.name == "Cheat" then return packet:drop("cheat") end
  if message.name == "Quit" then return session:close("quit") end
end
