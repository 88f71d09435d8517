local function keys(decoder, with)
  return { decoder = decoder, scripts = { { file = "query_cache.lua", with = with } } }
end

local HEADER, UDP = "\255\255\255\255", { transport = "udp" }
local ASK_INFO, ASK_RULES = HEADER .. "TSource Engine Query\0", HEADER .. "V"
local INFO = HEADER .. "I\17Den\0cave\0mod\0Game\0\1\0\2\8\0dl\0\0001.0\0"
local RULES = HEADER .. "E\2\0gravity\0low\0cheats\0no\0"

local function piece(index, part, id)
  return string.pack("<i4I4BBI2", -2, id or 7, 2, index, 1248) .. part
end

-- Gives a new client and the challenge that it was sent.
local function challenged(route, caller, server)
  local client = route:connect(caller or UDP)
  client:send(ASK_INFO, server)
  return client, client.sent_to_client[1]:sub(6)
end

local function status(challenge)
  local echo = challenge and "\\challenge\\" .. challenge or ""
  return HEADER .. "statusResponse\n" .. echo .. '\\mode\\challenge\\map\\cave\n3 40 "bob"\n'
end

local PARTS = { "\\hostname\\Den\\queryid\\4.1", "\\player_0\\bob\\queryid\\4.2\\final\\" }

test("A2S: the proxy meets the server's challenge, and answers the next client", function(t)
  local route = t:route(keys "a2s")
  local first, challenge = challenged(route)
  t:equal(first:send(ASK_INFO .. challenge).data, ASK_INFO)
  for _ = 1, 2 do t:equal(first:receive(HEADER .. "Aabcd").reason, "query_challenge") end
  t:equal(first.sent_to_server, { ASK_INFO .. "abcd" })
  t:equal(first:receive(INFO).data, INFO)

  local second, own = challenged(route, { transport = "udp", ip = "192.0.2.2" })
  t:equal(second:send(ASK_INFO .. own).reason, "query_cached")
  t:equal(second.sent_to_client, { HEADER .. "A" .. own, INFO })
  t:advance("2s")
  t:equal(second:send(ASK_INFO .. own).verdict, "pass")
end)

test("A2S: a client without its own challenge gets no more than it sent", function(t)
  local route = t:route(keys "a2s")
  local first, challenge = challenged(route)
  first:send(ASK_INFO .. challenge)
  first:receive(INFO)
  local victim = route:connect { transport = "udp", ip = "192.0.2.2" }
  for _, query in ipairs { ASK_INFO, ASK_INFO .. challenge, ASK_RULES .. HEADER, ASK_RULES } do
    t:equal(victim:send(query).reason, "query_challenge")
  end
  t:equal(#table.concat(victim.sent_to_client), 3 * 9)
end)

test("A2S: a challenge holds for other script states, and for a minute or two", function(t)
  local route = t:route(keys "a2s")
  local _, challenge = challenged(route)
  route:reload(keys("a2s", { seconds = 3 }))
  t:advance("119s")
  t:equal(route:connect(UDP):send(ASK_INFO .. challenge).verdict, "pass")
  t:advance("1s")
  t:equal(route:connect(UDP):send(ASK_INFO .. challenge).reason, "query_challenge")
end)

test("A2S: a split reply is kept once it is whole, and a player's packets never", function(t)
  local client, challenge = challenged(t:route(keys "a2s"))
  local pieces = { piece(0, RULES:sub(1, 9)), piece(1, RULES:sub(10)) }
  t:equal(client:send(ASK_RULES .. challenge).data, ASK_RULES .. HEADER)
  t:equal(client:receive(HEADER .. "Aabcd and a session key").verdict, "pass")
  client:receive(piece(0, "\1\0\0\0private", 6))
  client:receive(piece(1, "private", 6))
  client:receive(pieces[2])
  t:equal(client:send(ASK_RULES .. challenge).verdict, "pass")
  client:receive(pieces[1])
  t:equal(client:send(ASK_RULES .. challenge).reason, "query_cached")
  t:equal({ table.unpack(client.sent_to_client, 2) }, pieces)
end)

test("Quake 3: each asker gets its own challenge back, and nobody else's", function(t)
  local route = t:route(keys "quake3")
  local first, second = route:connect(), route:connect()
  t:equal(first:send(HEADER .. "getstatus secret").verdict, "pass")
  t:equal(first:receive(status "secret").data, status "secret")
  second:send(HEADER .. "getstatus mine\n")
  second:send(HEADER .. "GETSTATUS")
  t:equal(second.sent_to_client, { status "mine", status() })
  t:equal(second:send(HEADER .. "getinfo").verdict, "pass")
  t:equal(second:send(HEADER .. "getstatus a\\map\\b").verdict, "pass")
end)

test("Quake 3: the answer to an odd query is not kept, and the game is left alone", function(t)
  local client, long = t:route(keys "quake3"):connect(), ("x"):rep(100)
  client:send(HEADER .. "getstatus " .. long)
  client:send(HEADER .. "getstatus short")
  client:receive(status(long))
  t:equal(client:send(HEADER .. "getstatus").verdict, "pass")
  for _ = 1, 30 do
    t:equal(client:send(HEADER .. "getchallenge").verdict, "pass")
    t:equal(client:send("\\\0\0\0\1\2move").verdict, "pass")
  end
end)

test("GameSpy: a reply is kept once all of its parts have come", function(t)
  local route = t:route(keys "gamespy")
  local first, second = route:connect(), route:connect()
  first:send("\\status\\")
  t:equal(first:receive(PARTS[2]).verdict, "pass")
  t:equal(second:send("\\status\\").verdict, "pass")
  first:receive(PARTS[1])
  t:equal(second:send("\\status\\").reason, "query_cached")
  t:equal(second.sent_to_client, PARTS)
  t:equal(second:send("\\rules\\").verdict, "pass")
end)

test("GameSpy: a reply that may answer another query is not kept", function(t)
  local route = t:route(keys "gamespy")
  for _, queries in ipairs { { "\\echo\\x", "\\status\\" }, { "\\status\\", "\\echo\\x" } } do
    local client = route:connect()
    for _, query in ipairs(queries) do t:equal(client:send(query).verdict, "pass") end
    client:receive("\\echo\\x\\queryid\\1.1\\final\\")
  end
  t:equal(route:connect():send("\\status\\").verdict, "pass")
end)

test("each server of a prefix route or a port range has its own replies", function(t)
  local function ask(client, server)
    local verdict = client:send(HEADER .. "getstatus", server).verdict
    if verdict == "pass" then client:receive(status(), server) end
    return verdict
  end
  local prefix, range = keys "quake3", keys "quake3"
  prefix.upstream, prefix.allow = "prefix", { "192.0.2.100:1000-1100" }
  local browser = t:route(prefix):connect()
  for _, verdict in ipairs { "pass", "answer" } do
    for port = 1000, 1100 do t:equal(ask(browser, "192.0.2.100:" .. port), verdict) end
  end
  range.listen, range.upstream = "udp://0.0.0.0:5000-5001", "udp://192.0.2.100:6000-6001"
  local route = t:route(range)
  for _, verdict in ipairs { "pass", "answer" } do
    for port = 5000, 5001 do t:equal(ask(route:connect { listen_port = port }), verdict) end
  end
end)

test("the cache stops growing at 8 MiB", function(t)
  local prefix = keys "quake3"
  prefix.upstream, prefix.allow = "prefix", { "192.0.2.100:1-200" }
  local client = t:route(prefix):connect()
  for port = 1, 200 do
    client:send(HEADER .. "getstatus", "192.0.2.100:" .. port)
    client:receive(status() .. '0 0 "' .. ("x"):rep(50000) .. '"\n', "192.0.2.100:" .. port)
  end
  t:equal(client:send(HEADER .. "getstatus", "192.0.2.100:1").reason, "query_cached")
  t:equal(client:send(HEADER .. "getstatus", "192.0.2.100:200").verdict, "pass")
end)

test("a silent server is spared a flood, and so is a forged address", function(t)
  local client = t:route(keys("gamespy", { misses_per_second = 2 })):connect()
  for n = 1, 2 do t:equal(client:send("\\echo\\" .. n).verdict, "pass") end
  t:equal(client:send("\\echo\\3").reason, "query_flood")

  local route = t:route(keys("quake3", { queries_per_second_per_ip = 1 }))
  local first = route:connect()
  first:send(HEADER .. "getstatus")
  first:receive(status())
  for _ = 1, 4 do t:equal(route:connect(UDP):send(HEADER .. "getstatus").reason, "query_cached") end
  local victim = route:connect(UDP)
  t:equal(victim:send(HEADER .. "getstatus").reason, "query_flood")
  t:equal(victim.sent_to_client, {})
end)

test("a reply to a query from before a reload passes, and is not kept", function(t)
  local route = t:route { decoder = "gamespy" }
  local client = route:connect()
  client:send("\\echo\\x")
  route:reload(keys "gamespy")
  client:send("\\status\\")
  t:equal(client:receive("\\echo\\x\\queryid\\1.1\\final\\").verdict, "pass")
  t:equal(route:connect():send("\\status\\").verdict, "pass")
end)

test("wrong params are refused, and so is a route without a decoder", function(t)
  t:fails(function() t:route(keys("a2s", { second = 1 })) end, "unknown param `second`")
  t:fails(function() t:route(keys("a2s", { seconds = "2s" })) end, "`seconds` must be a number")
  t:fails(function() t:route(keys()) end, "give the route a `decoder`")
end)
