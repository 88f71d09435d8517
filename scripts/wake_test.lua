local START, STOP = "http://127.0.0.1:9000/start", "http://127.0.0.1:9000/stop"
local GETINFO, GETCHALLENGE = "\255\255\255\255getinfo xyz", "\255\255\255\255getchallenge 7"

local function sleeping(t, keys, with)
  with = with or {}
  with.start, with.stop = START, STOP
  keys.listen = keys.listen or "udp://127.0.0.1:27960"
  keys.health, keys.http = { probe = "tcp" }, { allow = { "http://127.0.0.1:9000" } }
  keys.scripts = { { file = "wake.lua", with = with } }
  local route = t:route(keys)
  route:probe(false)
  return route
end

local function minecraft(t, with)
  local keys = {
    listen = "tcp://127.0.0.1:25565", upstream = "tcp://192.0.2.1:25565", decoder = "minecraft",
  }
  return sleeping(t, keys, with)
end

local function handshake(intent) return "\7\0\47\1a\0\1" .. string.char(intent) end

local function calls(t)
  local all = {}
  for index, request in ipairs(t.http_requests) do all[index] = request.url:match("%l+$") end
  return table.concat(all, " ")
end

test("queries and junk wake nothing, and a query gets what the server last said", function(t)
  local route = sleeping(t, { decoder = "quake3" })
  route:probe { details = { hostname = "Home", protocol = "71", clients = "4" } }
  t:advance("1s")
  route:probe(false)
  local scanner = route:connect()
  t:equal({ scanner:send(GETINFO).verdict, scanner:send("0123456789").reason },
    { "answer", "asleep" })
  local said = { "\\hostname\\Home (asleep)", "\\protocol\\71", "\\clients\\0", "\\challenge\\xyz" }
  for _, part in ipairs(said) do
    t:equal(scanner.sent_to_client[1]:find(part, 1, true) ~= nil, true)
  end
  t:advance("50s")
  t:equal(calls(t), "")
end)

test("players who join together start the server once, and again if it stays down", function(t)
  local route = sleeping(t, { decoder = "quake3" }, { headers = { authorization = "secret" } })
  for _ = 1, 3 do t:equal(route:connect():send(GETCHALLENGE).verdict, "pass") end
  t:advance("29s")
  t:equal({ calls(t), t.http_requests[1].method, t.http_requests[1].headers.authorization },
    { "start", "POST", "secret" })
  t:advance("2s")
  route:probe {}
  t:advance("40s")
  t:equal(calls(t), "start start")
end)

test("the server is stopped only once nobody has been on it for the idle time", function(t)
  local route = sleeping(t, { decoder = "quake3", limits = { idle = "off" } }, { idle = 100 })
  route:probe {}
  local player = route:connect()
  player:send(GETCHALLENGE)
  t:advance("300s")
  player:close()
  route:probe { players = 1 }
  t:advance("300s")
  route:probe { players = 0 }
  t:advance("99s")
  route:connect():send(GETINFO)
  t:equal(calls(t), "")
  t:advance("12s")
  t:equal(calls(t), "stop")
end)

test("a session that outlasts its server gets answers, and its next join starts it", function(t)
  local route = sleeping(t, { decoder = "quake3", limits = { idle = "off" } })
  route:probe {}
  local player, monitor = route:connect(), route:connect()
  player:send(GETCHALLENGE)
  monitor:send(GETINFO)
  monitor:receive("\255\255\255\255infoResponse\n\\clients\\1")
  t:advance("300s")
  route:probe(false)
  t:advance("2s")
  t:equal({ monitor:send(GETINFO).verdict, player:send("0123456789").verdict, calls(t) },
    { "answer", "pass", "" })
  player:send(GETCHALLENGE)
  t:advance("31s")
  t:equal(calls(t), "start start")
end)

test("a player whose join the proxy has missed keeps the server awake", function(t)
  local route = sleeping(t, {}, { join = "^JOIN" })
  route:probe {}
  local player = route:connect()
  for _ = 0, 20 do
    player:send("move")
    player:receive("world")
  end
  t:equal(player.tags.wake, "player")
end)

test("without a decoder, a pattern says what a join is", function(t)
  t:fails(function() sleeping(t, {}) end, "give the route a `decoder`")
  t:fails(function() sleeping(t, {}, { idle = "10m" }) end, "`idle` must be a number of seconds")
  t:fails(function() sleeping(t, {}, { join = "[JOIN" }) end, "`join` must be a Lua pattern")
  local client = sleeping(t, {}, { join = "^JOIN" }):connect()
  client:send("PING")
  t:equal(calls(t), "")
  client:send("JOIN bob")
  t:equal(calls(t), "start")
end)

test("Minecraft's status is answered, and only a listed player's login starts it", function(t)
  t:list("friends", { "alice" })
  local route = minecraft(t, { list = "friends" })
  local browser, stranger, friend = route:connect(), route:connect(), route:connect()
  browser:send(handshake(1))
  browser:send("\1\0")
  browser:send("\9\1timetime")
  local status = json.decode(browser.sent_to_client[1]:match("{.*"))
  t:equal({ status.description.text, status.version.protocol }, { "(asleep)", 47 })
  t:equal(browser.sent_to_client[2], "\9\1timetime")
  stranger:send(handshake(2))
  stranger:send("\5\0\3bob")
  friend:send(handshake(2))
  t:equal(calls(t), "")
  friend:send("\7\0\5alice")
  t:advance("10s")
  t:equal({ calls(t), browser.closed, stranger.closed, friend.closed },
    { "start", "asleep", "asleep" })
end)

test("in a game whose join has no name, only a listed address starts the server", function(t)
  t:list("friends", { "192.0.2.7" })
  local route = sleeping(t, { decoder = "quake3" }, { list = "friends" })
  route:connect { ip = "192.0.2.8" }:send(GETCHALLENGE)
  t:equal(calls(t), "")
  route:connect { ip = "192.0.2.7" }:send(GETCHALLENGE)
  t:equal(calls(t), "start")
end)

test("the answers to A2S and Bedrock are well formed", function(t)
  local ping = "\1timetime" .. crypto.from_hex("00ffff00fefefefefdfdfdfd12345678") .. "guidguid"
  local queries = { a2s = "\255\255\255\255TSource Engine Query\0", raknet = ping }
  for decoder, query in pairs(queries) do
    local client = sleeping(t, { decoder = decoder }):connect()
    client:send(query)
    local fields = client:receive(client.sent_to_client[1]).decoded.messages[1].fields
    t:equal((fields.name or fields.data):find("(asleep)", 1, true) ~= nil, true)
  end
end)

test("it refuses a route that has no health check", function(t)
  local script = { file = "wake.lua", with = { start = START, join = true } }
  local keys = { http = { allow = { "http://127.0.0.1:9000" } }, scripts = { script } }
  t:fails(function() t:route(keys) end, "the route needs `health`")
end)
