-- Answers server queries from a short-lived cache, so that a flood of them stops at the proxy.
-- It needs the decoder `a2s`, `quake3` or `gamespy`, and leaves UT3's binary queries alone.
--
-- params:
--   seconds                    how long a reply is kept, at most (default 2)
--   misses_per_second          queries of one kind that may reach one server (default 20)
--   queries_per_second_per_ip  Quake 3 and GameSpy queries from one UDP address, or one IPv6 /64,
--                              with a burst of four seconds' worth (default 5)
--
-- An A2S client gets nothing larger than its query until it has returned the proxy's challenge, so
-- one too old to expect a challenge to A2S_INFO gets no answer. The proxy meets the server's own
-- challenge. Quake 3 and GameSpy have nothing that proves an address: their replies still amplify
-- a forged query, and `queries_per_second_per_ip` only bounds how often.
--
-- Only replies that are the same for everyone are kept: not GameSpy's `\echo\` or `\secure\`, nor
-- Quake 3's echo of the asker's challenge, nor compressed A2S replies, which cannot be told from a
-- game's traffic. Each worker keeps up to 8 MiB. The script has to see both directions, so give it
-- no `from` or `messages`, and list it last: later scripts do not see what it answers.
--
-- Its answers are counted as `query_cached` or `query_challenge`. It drops what it refuses as
-- `query_flood`, and an A2S query that it cannot read as `query_challenge`.

local settings = { seconds = 2, misses_per_second = 20, queries_per_second_per_ip = 5 }
for name, value in pairs(params) do
  assert(settings[name], "unknown param `" .. name .. "`; "
    .. "there are `seconds`, `misses_per_second` and `queries_per_second_per_ip`")
  assert(math.type(value) and value > 0 and value <= 1e6,
    "`" .. name .. "` must be a number above 0, and at most 1000000")
  settings[name] = value
end

local MAX_BYTES, MAX_PARTS, MAX_SERVERS = 8 << 20, 32, 64
local HEADER = "\255\255\255\255"

local misses = limit.new { name = "query_cache.misses", rate = settings.misses_per_second }
local rate = settings.queries_per_second_per_ip
local unproven = limit.new { name = "query_cache.ip", rate = rate, burst = math.max(4 * rate, 1) }

-- Lists of packets: complete replies by server and query, and partial ones by session, server and
-- id. The whole cache expires at once.
local cache, bytes, expiry = {}, 0, -math.huge

---@param packet Packet
---@param what string|integer?
---@return string
local function key(packet, what)
  return ("%s %d %s"):format(packet.server_ip, packet.server_port, what or "")
end

---@param name string
---@param parts string[]
---@param more string The data in `parts` that has not been counted toward the size limit yet.
local function keep(name, parts, more)
  bytes = bytes + #more + 256
  if bytes <= MAX_BYTES then cache[name] = parts end
end

---Adds a packet to its reply, and returns the reply once it is complete.
---@param packet Packet
---@param session Session
---@param id string|integer
---@param index integer From 1.
---@param count integer? The number of parts, if this packet states it.
---@return string[]?
local function reassemble(packet, session, id, index, count)
  if index < 1 or index > MAX_PARTS or bytes > MAX_BYTES then return end
  local name = session.id .. " " .. key(packet, id)
  local parts = cache[name] or {}
  parts[index], parts.count = packet.data, count or parts.count
  keep(name, parts, packet.data)
  for position = 1, parts.count or MAX_PARTS + 1 do
    if not parts[position] then return end
  end
  cache[name] = nil
  return table.move(parts, 1, parts.count, 1, {})
end

---Returns the session's pending queries to this packet's server.
---@param packet Packet
---@param state table
---@return table
local function pending_for(packet, state)
  local server = key(packet)
  if state.servers and state.servers[server] then return state.servers[server] end
  if not state.servers or state.count >= MAX_SERVERS then
    state.servers, state.count, state.forgot_at = {}, 0, clock.now()
  end
  state.servers[server], state.count = { asked_at = state.forgot_at }, state.count + 1
  return state.servers[server]
end

---Answers a query from the cache or drops it, unless it should pass to the server.
---@param packet Packet
---@param query string
---@param adapt? fun(part: string): string Adapts a cached packet to this client's query.
---@return boolean passes
local function try_cache(packet, query, adapt)
  local parts = cache[key(packet, query)]
  if not parts and misses:take(key(packet, query)) then return true end
  for _, part in ipairs(parts or {}) do
    packet:answer(adapt and adapt(part) or part, "query_cached")
  end
  if not parts then packet:drop("query_flood") end
  return false
end

---@param session Session
---@return boolean
local function is_flooding(session)
  return session.transport == "udp" and not unproven:take(net.key(session.ip))
end

---@type table<string, table<string, fun(packet: Packet, session: Session, decoded: Decoded)>>
local protocols = { a2s = {}, quake3 = {}, gamespy = {} }

-- A2S

local A2S_REPLIES = { T = "info", U = "players", V = "rules" }
local own_secret = crypto.to_hex(crypto.random(16))

---Returns the same on every worker, because the first to need a secret shares it in the store.
---@param session Session
---@param minutes_ago integer
---@return string
local function challenge_for(session, minutes_ago)
  local secret = store.get("query_cache secret")
  if not secret then store.set("query_cache secret", own_secret, 86400) end
  local minute = clock.unix() // 60 - minutes_ago
  return crypto.hmac_sha256(secret or own_secret, session.ip .. " " .. minute):sub(1, 4)
end

function protocols.a2s.client(packet, session, decoded)
  local letter = packet.data:match("^\255\255\255\255([TUV])")
  if not letter then return end
  local message = decoded.messages[1]
  local given, due = message and message.fields.challenge or "", challenge_for(session, 0)
  if not (crypto.equal(given, due) or crypto.equal(given, challenge_for(session, 1))) then
    if message then return packet:answer(HEADER .. "A" .. due, "query_challenge") end
    return packet:drop("query_challenge")
  end
  if not try_cache(packet, A2S_REPLIES[letter]) then return end
  local request = HEADER .. (letter == "T" and "TSource Engine Query\0" or letter)
  pending_for(packet, session.state)[A2S_REPLIES[letter]] = { request = request }
  packet:replace(letter == "T" and request or request .. HEADER)
end

function protocols.a2s.server(packet, session, decoded)
  local messages = decoded.messages
  local pending, first, last = pending_for(packet, session.state), messages[1], messages[#messages]
  if not (first and (pending.info or pending.players or pending.rules)) then return end
  -- A longer challenge is for a player who is connecting.
  if first.name == "challenge" and packet.len == 9 then
    for _, name in pairs(A2S_REPLIES) do
      local wait = pending[name]
      if wait and wait.request then
        packet:answer(wait.request .. first.fields.challenge, "query_challenge")
        wait.request = nil
      end
    end
    -- The drop takes effect only if the loop above answered nothing.
    return packet:drop("query_challenge")
  end
  local parts = { packet.data } ---@type string[]?
  if first.name == "fragment" then
    parts = reassemble(packet, session, first.fields.id, first.fields.index + 1, first.fields.count)
  end
  if not (parts and pending[last.name]) then return end
  pending[last.name] = nil
  keep(key(packet, last.name), parts, packet.data)
end

-- Quake 3

local QUAKE3_REPLIES = { getstatus = "statusResponse", getinfo = "infoResponse" }

function protocols.quake3.client(packet, session, decoded)
  local message = decoded.messages[1]
  local query = message and QUAKE3_REPLIES[message.name]
  if not query then return end
  if is_flooding(session) then return packet:drop("query_flood") end
  local challenge = message.fields.challenge or ""
  -- Servers handle such challenges differently, and a long one can crowd out other keys.
  if #challenge > 64 or challenge:find('[^!-~]') or challenge:find('[\\;"%%]') then
    try_cache(packet, "other")
    return
  end
  local echo = challenge == "" and "" or "\\challenge\\" .. challenge
  local function adapt(part) return HEADER .. query .. "\n" .. echo .. part end
  if try_cache(packet, query, adapt) then pending_for(packet, session.state)[query] = challenge end
end

function protocols.quake3.server(packet, session)
  local name, info, rest = packet.data:match("^\255\255\255\255(%a+Response)\n(\\[^\n]*)()")
  local pending = name and pending_for(packet, session.state)
  if not (pending and pending[name]) then return end
  local echoed = ""
  info = info:gsub("\\([^\\]*)\\([^\\]*)", function(field, value)
    if field ~= "challenge" then return end
    echoed = value
    return ""
  end)
  if echoed ~= pending[name] then return end
  pending[name] = nil
  keep(key(packet, name), { info .. packet.data:sub(rest) }, packet.data)
end

-- GameSpy

local GAMESPY_QUERIES = { basic = true, info = true, rules = true, players = true, status = true }
-- After this many seconds, no reply to an earlier query is assumed to be in flight.
local QUIET = 2

function protocols.gamespy.client(packet, session)
  if is_flooding(session) then return packet:drop("query_flood") end
  -- A reply does not name its query, so it is cached only if no other query is pending.
  local pending, word = pending_for(packet, session.state), packet.data:match("^\\(%l+)\\?$")
  local query = GAMESPY_QUERIES[word] and "\\" .. word
  local is_alone = clock.now() - pending.asked_at >= QUIET
  if not (query and (is_alone or cache[key(packet, query)])) then query = nil end
  if not try_cache(packet, query or "other") then return end
  pending.query, pending.asked_at = query, clock.now()
end

function protocols.gamespy.server(packet, session, decoded)
  local pending, part = pending_for(packet, session.state), decoded.part
  -- Without part numbers, a missing part cannot be detected.
  if not (pending.query and part) then return end
  local parts = reassemble(packet, session, decoded.query_id, part, decoded.final and part or nil)
  if not parts then return end
  keep(key(packet, pending.query), parts, packet.data)
  pending.query = nil
end

local has_warned = false

---@param session Session
function on_connect(session)
  session.state.servers, session.state.count, session.state.forgot_at = {}, 0, -math.huge
end

---@param packet Packet
---@param session Session
function on_packet(packet, session)
  -- Most game packets return here, before `packet.decoded` builds a table for them.
  local is_text = packet:byte(1) == ("\\"):byte()
  if not (is_text or packet.data:find("^[\254\255]\255\255\255")) then return end
  local decoded = packet.decoded
  local protocol = decoded and protocols[decoded.protocol]
  if not protocol and not has_warned then
    has_warned = true
    log.warn("a packet like a query passed: it was not decoded as `a2s`, `quake3` or `gamespy`")
  end
  if not (protocol and packet.server_ip) then return end
  if is_text ~= (protocol == protocols.gamespy) then return end
  if clock.now() >= expiry then cache, bytes, expiry = {}, 0, clock.now() + settings.seconds end
  protocol[packet.from](packet, session, decoded)
end

---Defining this hook makes the proxy reject a route that has no decoder.
function on_message() end
