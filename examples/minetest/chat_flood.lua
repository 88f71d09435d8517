-- Refuses chat beyond a message every two seconds, after a burst of four, and warns the player.

local packets = require "packets"

local chat = limit.new { name = "chat", rate = 1 / 2, burst = 4 }
-- One burst earns one warning, so that the player has time to read it.
local warnings = limit.new { name = "chat_warnings", rate = 1 / 3, burst = 1 }

function on_message(message, packet, session)
  if message.name ~= "chat" then return end
  local player, number, passed = session.tags.name, packet.decoded.number, session.state
  if message.fields.resent then
    -- It gets the same verdict as before, so a bad connection costs the player nothing.
    if passed[number % 64] == number then return end
  elseif chat:take(player) then
    if number then passed[number % 64] = number end
    return
  elseif warnings:take(player) then
    session:warn("chat_flood")
  end
  packet:replace(packets.ignored(packet), "chat_flood")
end
