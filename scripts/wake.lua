-- Starts a sleeping server when a player joins, and stops it once it has been empty for a while.
-- The route needs `health`, by which the script knows whether the server runs.
--
-- params:
--   start    required: the URL to call when a player joins; its origin must be in `http.allow`
--   stop     the URL to call after the last player has left (default: never stop the server)
--   method   of both requests (default POST)
--   headers  of both requests, such as {authorization: "Bearer ${TOKEN}"}
--   idle     how many seconds the server stays empty before it is stopped (default 600)
--   wait     how many seconds a player's packets are kept while the server starts (default 120)
--   join     a Lua pattern that only a joining player's packet matches, or `true` if every client
--            that connects is a player (default: ask the route's decoder)
--   list     the entry of `lists` that has the addresses and names that may start the server
--
-- The decoders `quake3`, `minecraft`, `raknet`, `enet` and those of Unreal know a join from a
-- query. While the server sleeps, the script answers the queries of `quake3`, `a2s`, `minecraft`
-- and Bedrock's `raknet` with what the server last told a probe. Give it no `from` or `messages`.
--
-- `start` is called again every 30 s while a player waits, and `stop` every `idle` seconds while an
-- empty server stays up. The server is not stopped while its own status shows a player. Players
-- have the tag `wake`.
--
-- Its answers are counted as `asleep`, and it drops and closes as that too.

local KNOWN = {
  start = "string", stop = "string", method = "string", headers = "table", idle = "number",
  wait = "number", join = "string", list = "string",
}
for name, value in pairs(params) do
  assert(KNOWN[name], "unknown param `" .. name .. "`; there are `start`, `stop`, `method`, "
    .. "`headers`, `idle`, `wait`, `join` and `list`")
  assert(type(value) == KNOWN[name] or (name == "join" and value == true),
    "`" .. name .. "` must be a " .. KNOWN[name]:gsub("number", "number of seconds"))
  assert(type(value) ~= "number" or value >= 1, "`" .. name .. "` must be at least 1")
end
assert(params.start, "`start` is required")
assert(http.allows(params.start) and http.allows(params.stop or params.start),
  "`start` and `stop` must be URLs whose origin is in the config's `http.allow`")
assert(servers.are_probed, "the route needs `health`, such as `health: {probe: quake3, every: 2s}`")
if type(params.join) == "string" then
  local is_pattern, why = pcall(string.find, "", params.join)
  assert(is_pattern, "`join` must be a Lua pattern: " .. tostring(why))
end

local idle, wait = params.idle or 600, params.wait or 120
local allowed = params.list and lists[params.list]
local RETRY_SECONDS = 30
-- How long a connection that is no player's may wait for a sleeping server.
local VISITOR_SECONDS = 10
-- A client that has sent this many packets to a running server, and been answered, is in a game
-- whose start the proxy has not seen.
local PACKETS_OF_A_GAME = 20
local KEY = "wake:" .. sessions.route
local STARTING, BUSY_AT, DETAILS = KEY .. ":starting", KEY .. ":busy_at", KEY .. ":details"

---@param url string
local function call(url)
  local is_sent, why = http.send {
    url = url, method = params.method or "POST", headers = params.headers, timeout = 10,
  }
  if not is_sent then log.error("cannot call the server's URL:", why) end
end

---Returns the server if it is up, and otherwise whether it is known to sleep and is not drained.
---@return ServerStatus?, boolean?
local function find_server()
  local is_asleep = false
  for _, server in ipairs(servers.list()) do
    if server.up and not server.fallback then return server end
    is_asleep = is_asleep or (server.up == false and not server.drained and not server.fallback)
  end
  return nil, is_asleep
end

local function wake()
  local _, is_asleep = find_server()
  if not is_asleep or store.incr(STARTING, 1, RETRY_SECONDS) ~= 1 then return end
  log.info("starting the server, because a player is joining")
  call(params.start)
end

-- Answers to queries

local HEADER = "\255\255\255\255"
local RAKNET_MAGIC = crypto.from_hex("00ffff00fefefefefdfdfdfd12345678")
-- What the answers below need. A value in the store has room for no more.
local KEPT = {
  "hostname", "mapname", "gamename", "game", "gametype", "protocol", "sv_maxclients", "g_needpass",
  "name", "map", "folder", "app_id", "max_players", "version", "description", "edition",
}

---@param number integer
---@return string
local function varint(number)
  if number < 0x80 then return string.char(number) end
  return string.char(number & 0x7f | 0x80) .. varint(number >> 7)
end

---@param text? string
---@return string
local function labelled(text) return (text and text .. " " or "") .. "(asleep)" end

---@param text? string
---@return integer
local function integer(text) return math.tointeger(tonumber(text or "")) or 0 end

---@param name string
---@return Answer
local function quake3_answer(name)
  return function(fields, details)
    details.hostname, details.clients, details.g_humanplayers = labelled(details.hostname), "0", "0"
    details.sv_hostname = name == "statusResponse" and details.hostname or nil
    details.challenge = (fields.challenge or ""):match("^[%w%-]+$")
    local parts = { HEADER, name, "\n" }
    for key, value in pairs(details) do parts[#parts + 1] = "\\" .. key .. "\\" .. value end
    return table.concat(parts) .. (name == "statusResponse" and "\n" or "")
  end
end

---@alias Answer fun(fields: table, details: table<string, string>, state: table): string

---@type table<string, Answer>
local ANSWERS = {
  ["quake3 getinfo"] = quake3_answer("infoResponse"),
  ["quake3 getstatus"] = quake3_answer("statusResponse"),
  ["a2s info_request"] = function(_, details)
    return HEADER .. string.pack("<c1BzzzzI2BBBc2BBz", "I", 17, labelled(details.name),
      details.map or "", details.folder or "", details.game or "", integer(details.app_id) & 0xffff,
      0, integer(details.max_players) & 0xff, 0, "dl", 0, 0, details.version or "")
  end,
  ["minecraft status_request"] = function(_, details, state)
    local protocol = tonumber(details.protocol) or state.protocol
    local status = json.encode {
      version = { name = details.version or "", protocol = protocol },
      players = { online = 0, max = integer(details.max_players) },
      description = { text = labelled(details.description) },
    }
    local body = "\0" .. varint(#status) .. status
    return varint(#body) .. body
  end,
  ["minecraft ping"] = function(fields) return string.pack(">BBi8", 9, 1, fields.time) end,
  ["raknet unconnected_ping"] = function(fields, details)
    local status = table.concat({
      details.edition or "MCPE", labelled(details.name), details.protocol or "",
      details.version or "", 0, integer(details.max_players), "",
    }, ";")
    return string.pack(">Bi8i8c16s2", 0x1c, fields.time, 0, RAKNET_MAGIC, status)
  end,
}

-- Sessions

local JOINS = { getchallenge = true, login_start = true, open_request_1 = true, hello = true }
local QUERIES = { query = true, connectionless = true, offline = true }

---@param packet Packet
---@return boolean
local function is_join(packet)
  if params.join then return params.join == true or packet.data:find(params.join) ~= nil end
  local decoded = packet.decoded
  if not decoded or packet.error then return false end
  for _, message in ipairs(decoded.messages) do
    if JOINS[message.name:lower()] then return true end
  end
  return decoded.kind == "handshake"
end

---@param session Session
local function admit(session)
  local name, state = session.tags.name, session.state
  state.is_player, state.age, state.saw_sleep = true, 0, false
  state.may_wake = not allowed or allowed:has(session.ip)
    or (allowed:has(name) and not net.key(name))
  session:tag("wake", "player")
  if state.may_wake then wake() end
end

---Answers the packet's queries in the server's place, and returns whether it had any.
---@param packet Packet
---@param session Session
---@return boolean
local function stand_in(packet, session)
  local decoded, is_answered = packet.decoded, false
  for _, message in ipairs(decoded and decoded.messages or {}) do
    local answer = ANSWERS[decoded.protocol .. " " .. message.name]
    session.state.protocol = session.state.protocol or message.fields.protocol
    if answer then
      local details = json.decode(store.get(DETAILS) or "{}")
      packet:answer(answer(message.fields, details, session.state), "asleep")
      is_answered = true
    end
  end
  return is_answered
end

---@param session Session
function on_connect(session)
  session:wait_for_server(wait)
  if params.join == true and session.transport ~= "udp" then admit(session) end
end

---@param packet Packet
---@param session Session
function on_packet(packet, session)
  local state = session.state
  if state.is_player and not state.saw_sleep then return end
  if packet.from == "server" then
    state.is_answered = true
  elseif is_join(packet) then
    admit(session)
  elseif state.saw_sleep and (state.is_player or state.is_answered) then
    -- Nothing is dropped, because its game may go on at a fallback, or in spite of the probes.
    stand_in(packet, session)
  elseif not state.is_answered then
    local is_unanswered = select(2, find_server()) and not stand_in(packet, session)
    -- A stream's packets are kept, because a join may follow them.
    if is_unanswered and session.transport == "udp" then packet:drop("asleep") end
  elseif not (packet.decoded and QUERIES[packet.decoded.kind]) then
    state.packets = (state.packets or 0) + 1
    if state.packets == PACKETS_OF_A_GAME then admit(session) end
  end
end

---@param session Session
function on_tick(session)
  local state = session.state
  state.age = (state.age or 0) + 1
  -- A session of datagrams outlasts its server, and its client may then ask or join again.
  state.saw_sleep = session.transport ~= "tcp" and select(2, find_server())
  if state.may_wake then
    if state.age <= wait then wake() end
  elseif state.age >= VISITOR_SECONDS and not state.is_answered and session.transport == "tcp" then
    if select(2, find_server()) then session:close("asleep") end
  end
end

if not params.join then
  ---Defining this hook makes the proxy reject a route that has no decoder.
  function on_message() end
end

-- The server

-- So that the store is not written every second, `BUSY_AT` may be this many seconds old.
local slack = math.min(idle / 10, 10)
-- After a restart, players get this many seconds to come back.
local grace = math.min(idle, 30)

---@param server ServerStatus
local function remember(server)
  local kept = {}
  for _, key in ipairs(KEPT) do kept[key] = server.details[key] end
  local text = json.encode(kept)
  if #text <= 1024 and store.get(DETAILS) ~= text then store.set(DETAILS, text) end
end

function on_timer()
  local server, is_asleep = find_server()
  local now, busy_at = clock.unix(), store.get(BUSY_AT)
  grace = grace - 1
  if is_asleep and busy_at then store.set(BUSY_AT, nil) end
  if not server then return end
  remember(server)
  if not busy_at or (server.players or 0) > 0 or sessions.count { wake = "player" } > 0 then
    if not busy_at or now - busy_at >= slack then store.set(BUSY_AT, now) end
  elseif params.stop and now - busy_at >= idle + slack and grace <= 0 then
    store.set(BUSY_AT, now)
    store.set(STARTING, nil)
    log.info("stopping the server, which has been empty for", idle, "s")
    call(params.stop)
  end
end
