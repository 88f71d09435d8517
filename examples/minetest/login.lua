-- Keeps a client from acting under a name until the server has checked its password.
-- List it first, so that other scripts see `chat` and `init2` only from players who are logged in.

local packets = require "packets"

local LOGIN_SECONDS = 15
local LOST = packets.access_denied("The connection was lost. Join again in half a minute.")

function on_connect(session) session.state.waiting_since = clock.now() end

function on_message(message, packet, session)
  local state, name = session.state, message.name
  if packet.from == "server" then
    state.is_answered = true
    if name == "auth_accept" then state.waiting_since, state.name = nil, session.tags.name end
  elseif not state.waiting_since then
    -- The decoder refuses a second name too, but it forgets the first if its file is edited.
    if name == "init" and message.fields.name ~= state.name then session:close("name_changed") end
  elseif not state.is_answered and packet.decoded.peer ~= 0 and name ~= "disco" then
    -- It has its peer id from before a crash of the proxy, and the server would ignore it.
    packet:answer(LOST, "connection_lost")
  elseif name == "chat" or name == "init2" then
    packet:drop("not_logged_in")
  end
end

-- From the moment that it hears a name, the server counts the client against its `max_users`.
function on_tick(session)
  local since = session.tags.name and session.state.waiting_since
  if since and clock.now() - since >= LOGIN_SECONDS then session:close("login_timeout") end
end
