-- Gives a player the packet loss that their page asks for, with a chat line that nobody else sees.

function on_message(message, packet, session)
  local percent, transport = message.fields.text:match("^/loss (%d%d?) (%l+)$")
  if not percent then return end
  -- Under a WebSocket, TCP sends a lost packet again, and all that follow wait for it.
  session:impair { server = { loss = percent .. "%", retransmit = transport == "websocket" } }
  packet:answer(string.pack("<I2Bs1s1", 0, 135, "network", message.fields.text))
end
