-- Says warnings and kicks in Minetest's own protocol, whichever script or operator they come from.

local packets = require "packets"

local TEXTS = {
  banned = "You are banned from this server.",
  chat_flood = "You are sending messages too fast.",
  kicked = "A moderator has kicked you.",
  login_timeout = "The login took too long.",
  maintenance = "The server is closed for maintenance.",
  server_full = "The server is full.",
  shutdown = "The server is restarting.",
  struck_out = "You are banned for ignoring warnings.",
  too_many_strikes = "You were kicked for ignoring warnings.",
}

function on_message(message, packet, session)
  if message.name == "set_peer_id" and packet.from == "server" then
    session.state.peer = message.fields.peer
  end
end

function on_warn(session, reason)
  local heading = session.tags.strikes and "Warning " .. session.tags.strikes or "Warning"
  session:send_to_client(packets.chat(heading .. ": " .. (TEXTS[reason] or reason)))
end

function on_kick(session, reason)
  session:send_to_client(packets.access_denied(TEXTS[reason] or reason))
  session:send_to_server(packets.disco(session.state.peer or 0))
end
