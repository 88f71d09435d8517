-- Lets in only clients that know a password.
--
-- params:
--   password            required; write ${VARIABLE} to keep it out of the config
--   guesses_per_minute  wrong ones from one address, or one IPv6 /64 (default 5)
--
-- A WebSocket client gives ?password=. A UDP or TCP client starts its first packet with the
-- password, and may add a newline and bytes for the server. If it adds none, a UDP client's packet
-- is dropped and a TCP client's passes empty. Until then the server's packets are dropped, which
-- ends a raw TCP stream whose server speaks first. Sessions that were open before a reload added
-- this script are asked too. The password is only as private as the connection.
--
-- Behind a front end all players share one address, so one who guesses locks out the rest.
--
-- Closes as `wrong_password` or `too_many_guesses`, and drops as `password`.

for name in pairs(params) do
  assert(name == "password" or name == "guesses_per_minute",
    "unknown param `" .. name .. "`; there are `password` and `guesses_per_minute`")
end

local password, max_guesses = params.password, params.guesses_per_minute
if math.type(password) == "integer" then password = tostring(password) end
assert(type(password) == "string" and password:find("^[^\n]+$"),
  "`password` is required, and must be one line of text")
if max_guesses == nil then max_guesses = 5 end
assert(math.type(max_guesses) == "integer" and max_guesses > 0,
  "`guesses_per_minute` must be a count above 0")

---Admits the session or closes it.
---@param session Session
---@param guess string
local function check_password(session, guess)
  -- UDP is counted separately, so that forged datagrams cannot lock a WebSocket player out.
  local kind = session.transport == "udp" and "udp" or "stream"
  local key = ("password %s %s %s"):format(session.route, kind, net.key(session.ip))
  -- Counts the guess before comparing it, so that a guess over the limit reveals nothing.
  local guesses = store.incr(key, 1, 60)
  if not guesses or guesses > max_guesses then return session:close("too_many_guesses") end
  if not crypto.equal(guess, password) then return session:close("wrong_password") end
  store.incr(key, -1, 60)
  session.state.admitted = true
end

---@param session Session
function on_connect(session)
  if session.transport == "ws" then check_password(session, session.query.password or "") end
end

---@param packet Packet
---@param session Session
function on_packet(packet, session)
  if session.state.admitted then return end
  if session.transport == "ws" then return check_password(session, session.query.password or "") end
  if packet.from == "server" then return packet:drop("password") end

  local newline = packet.data:find("\n", 1, true) or packet.len + 1
  check_password(session, packet.data:sub(1, newline - 1))
  packet:replace(packet.data:sub(newline + 1))
  if packet.len == 0 and session.transport == "udp" then packet:drop("password") end
end
