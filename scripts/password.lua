-- Lets in only clients that know a password.
--
-- params:
--   password            required; write ${VARIABLE} to keep it out of the config
--   guesses_per_minute  wrong ones from one address, or one IPv6 /64 (default 5)
--
-- A WebSocket or WebTransport client gives ?password=. Any other starts its first packet with the
-- password, and may add a newline and bytes for the server. If it adds none, a UDP client's packet
-- is dropped and a TCP client's passes empty. Until then the server's packets are dropped, which
-- ends a raw TCP stream whose server speaks first. Sessions that were open before a reload added
-- this script are asked too. The password is only as private as the connection.
--
-- Behind a front end that is not in `trusted_proxies`, all players share one address, so one who
-- guesses locks out the rest.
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

---@param kind string
---@return Limiter
local function wrong_guesses(kind)
  local name = ("password.%s.%d"):format(kind, max_guesses)
  return limit.new { name = name, rate = max_guesses / 60, burst = max_guesses, scope = "fleet" }
end

-- UDP has a limiter of its own, so that forged datagrams cannot lock a WebSocket player out.
local by_udp, by_stream = wrong_guesses("udp"), wrong_guesses("stream")

---Admits the session or closes it.
---@param session Session
---@param guess string
local function check_password(session, guess)
  local limiter, key = session.transport == "udp" and by_udp or by_stream, net.key(session.ip)
  -- The limit is checked before the guess is compared, so that a guess over it reveals nothing.
  if not limiter:has(key) then return session:close("too_many_guesses") end
  if crypto.equal(guess, password) then
    session.state.admitted = true
  else
    session:close(limiter:take(key) and "wrong_password" or "too_many_guesses")
  end
end

---@param session Session
function on_connect(session)
  if session.path then check_password(session, session.query.password or "") end
end

---@param packet Packet
---@param session Session
function on_packet(packet, session)
  if session.state.admitted then return end
  if session.path then return check_password(session, session.query.password or "") end
  if packet.from == "server" then return packet:drop("password") end

  local newline = packet.data:find("\n", 1, true) or packet.len + 1
  check_password(session, packet.data:sub(1, newline - 1))
  packet:replace(packet.data:sub(newline + 1))
  if packet.len == 0 and session.transport == "udp" then packet:drop("password") end
end
