-- The game server believes anything. This does not.
local MAX_SPEED = params.max_speed or 9
local chat = limit.new {
  name = "chat", rate = 1, burst = 3,
}
local ON_A_TRAIN = {
  delay = "80ms", jitter = "50ms", loss = "6%", burst = 3,
}

-- Sends the player a Notice, which is message 135.
local function tell(session, rule, text)
  session:send_to_client(
    string.pack("<I2Bs1s1", 0, 135, rule, text))
end

function on_message(message, packet, session)
  local kind, fields = message.name, message.fields
  if kind == "Join" or kind == "Hello" then
    session:tag("name", fields.name)
    if fields.name == "Jitter" then
      session:impair { client = ON_A_TRAIN }
    end
  end

  if kind == "Input" and fields.speed > MAX_SPEED then
    message:set("speed", MAX_SPEED)
    session:tag("cheat", "speed")
    session.state.cheats = (session.state.cheats or 0) + 1
    if session.state.cheats % 15 == 1 then
      tell(session, "speed", "Speed hack blocked: "
        .. fields.speed .. " cut to " .. MAX_SPEED .. ".")
    end
  end

  if kind == "Say" and not chat:take(session.id) then
    tell(session, "chat_flood",
      "Too fast: one line a second.")
    return packet:drop("chat_flood")
  end

  if kind == "Say" and fields.text:lower():find("noob") then
    local text = fields.text:gsub("[Nn][Oo][Oo][Bb]", "****")
    message:set("text", text)
    tell(session, "insult", "An insult was masked.")
  end
end

function on_close(session)
  local cheats = session.state.cheats or 0
  log.info(session.ip .. " left; clamped: " .. cheats)
end
