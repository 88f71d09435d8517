-- Holds Unreal clients to the order of the handshake, and limits logins. It needs one of the
-- decoders `unreal1` to `unreal5`.
--
-- params:
--   logins_per_minute  from one address, or one IPv6 /64, all of which may come at once, as after
--                      a map change (default 60); `off` where all players share an address
--
-- A client may not log in before the server's challenge, join before its welcome, or return a
-- cookie that it was not sent. Each of these answers a packet that has passed the proxy, so no loss
-- or reordering makes a real client break a rule. All other messages may come at any time.
--
-- Order is not checked in a session that was open before a reload added this script, once a packet
-- of the server's has passed unread, or on UE3's binary control channel. Before UE4, a forger can
-- spend a UDP address's logins. The script has to see both directions, so give it no `from` or
-- `messages`.
--
-- Drops a handshake, and otherwise closes, as `out_of_order` or `login_flood`.

for name in pairs(params) do
  assert(name == "logins_per_minute",
    "unknown param `" .. name .. "`; there is `logins_per_minute`")
end

local max_logins = params.logins_per_minute
if max_logins == nil then max_logins = 60 end
assert(max_logins == "off" or (math.type(max_logins) == "integer" and max_logins > 0),
  "`logins_per_minute` must be a count above 0, or `off`")
local logins = max_logins ~= "off"
  and limit.new { name = "unreal_guard.logins", rate = max_logins / 60, burst = max_logins }

-- For each client message, the server message that it answers. Capitals are UE1 to UE3's text.
local ANSWERS = {
  LOGIN = "CHALLENGE", JOIN = "WELCOME", JOINSPLIT = "WELCOME",
  Login = "Challenge", Join = "Welcome", JoinSplit = "Welcome", BeaconJoin = "BeaconWelcome",
}
local AWAITED = {}
for _, name in pairs(ANSWERS) do AWAITED[name] = true end
local MAX_COOKIES = 16

---UDP is counted separately, so that forged datagrams cannot lock a WebSocket player out.
---@param session Session
---@return boolean
local function may_log_in(session)
  local kind = session.transport == "udp" and "udp " or ""
  return not logins or logins:take(kind .. net.key(session.ip))
end

---@param message Message
---@param state table
local function track_server(message, state)
  if not state.heard then return end
  if AWAITED[message.name] then state.heard[message.name] = true end
  if message.name == "HandshakeChallenge" then
    table.insert(state.cookies, 1, message.fields.cookie)
    state.cookies[MAX_COOKIES + 1] = nil
  end
end

---A login is counted here, where the server spends a connection on it, since what follows may be
---encrypted.
---@param cookie string
---@param packet Packet
---@param session Session
local function check_response(cookie, packet, session)
  local state = session.state
  if cookie == state.counted_cookie then return end
  local was_sent = not state.heard
  for _, sent in ipairs(state.cookies or {}) do was_sent = was_sent or sent == cookie end
  if not was_sent then return packet:drop("out_of_order") end
  if not may_log_in(session) then return packet:drop("login_flood") end
  state.counted_cookie, state.is_counted = cookie, true
end

---Closes the session on a bad control message, because a dropped one would only be resent.
---@param message Message
---@param packet Packet
---@param session Session
function on_message(message, packet, session)
  local name, state = message.name, session.state
  if packet.from == "server" then return track_server(message, state) end

  if name == "HandshakeResponse" and message.fields.restart == false then
    check_response(message.fields.cookie, packet, session)
  end
  if state.heard and ANSWERS[name] and not state.heard[ANSWERS[name]] then
    local is_text = name == name:upper()
    if is_text then return session:close("out_of_order") end
    state.is_early = packet.decoded.protocol ~= "unreal3"
  end
  -- From UE4 on, a client whose address changes carries on in a new session. It is early only if
  -- it turns out to have started here.
  state.has_started = state.has_started or name == "Hello" or state.counted_cookie ~= nil
  if state.is_early and state.has_started then return session:close("out_of_order") end

  if name ~= "LOGIN" and name ~= "Login" then return end
  if not (state.is_counted or may_log_in(session)) then return session:close("login_flood") end
  state.is_counted = false
end

---@param session Session
function on_connect(session)
  -- `heard` is nil if some of the server's messages may have been missed.
  session.state.heard, session.state.cookies = {}, {}
end

local has_warned = false

---@param packet Packet
---@param session Session
function on_packet(packet, session)
  local state = session.state
  if packet.from == "client" then
    -- The engine acts on the messages before a decoding error, but the hook is not run for them.
    for _, message in ipairs(packet.error and packet.decoded.messages or {}) do
      on_message(message, packet, session)
    end
    return
  end
  if not state.heard or state.heard.WELCOME or state.heard.Welcome then return end
  local decoded = packet.decoded
  if decoded and decoded.protocol:find("^unreal%d$") then
    if packet.error or decoded.kind == "opaque" then state.heard = nil end
  elseif not has_warned then
    has_warned = true
    log.warn("a session is not checked: its packets are not decoded as `unreal1` to `unreal5`")
  end
end
