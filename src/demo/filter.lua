-- The game server believes anything. This filter does not.
local MAX_SPEED = params.max_speed or 9
local chat = limit.new {
  name = "chat", rate = 1, burst = 3,
}
local ON_A_TRAIN = {
  delay = "80ms", jitter = "50ms", loss = "6%", burst = 3,
}

function on_message(message, packet, session)
  local kind, fields = message.name, message.fields
  if kind == "Join" then
    session:tag("name", fields.name)
    if fields.name == "Jitter" then
      session:impair { client = ON_A_TRAIN }
    end
  end

  if kind == "Input" and fields.speed > MAX_SPEED then
    message:set("speed", MAX_SPEED)
    session:tag("cheat", "speed")
    session.state.cheats = (session.state.cheats or 0) + 1
  end

  if kind == "Say" then
    local text = fields.text:gsub("[Nn][Oo][Oo][Bb]", "****")
    message:set("text", text)
    if not chat:take(session.id) then
      packet:drop("chat_flood")
    end
  end
end

function on_close(session)
  local cheats = session.state.cheats or 0
  log.info(session.ip .. " left; clamped: " .. cheats)
end
