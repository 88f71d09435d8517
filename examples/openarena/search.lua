-- Keeps the game's search of the local network open until distant hosts have answered.
--
-- The search ends as soon as each server that has answered so far has also answered a ping, which
-- suits a LAN where all answer at once. Here the native server would often end it before a friend's
-- answer came. So this script adds an answer of its own and ignores the ping. The game waits 800 ms
-- for that, and then leaves the silent server out of its list.

local ANSWER = "\xff\xff\xff\xffinfoResponse\n\\protocol\\71"
-- A search broadcasts twice, and the game could take a second answer for that to its ping.
local answers = limit.new { name = "search", rate = 1, burst = 1 }

---@param message Message
---@param packet Packet
---@param session Session
function on_message(message, packet, session)
  if message.name ~= "getinfo" or packet.server_port ~= 27960 then return end
  -- A script's answer to a broadcast comes from the room's address that ends in 254.
  local host = packet.server_ip:match("%d+$")
  if host == "255" and answers:take(session.id) then session:send_to_client(ANSWER) end
  if host == "254" then packet:drop("search_wait") end
end
