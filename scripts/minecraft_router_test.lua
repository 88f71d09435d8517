local A, B, LOBBY = "tcp://192.0.2.1:25565", "tcp://192.0.2.2:25565", "tcp://192.0.2.3:25565"
local LOGIN, STATUS = 2, 1

local function router(t, default)
  local servers = { ["A.example.org."] = A, ["*.example.org"] = B }
  return t:route {
    listen = "tcp://127.0.0.1:25565", upstream = "script", decoder = "minecraft",
    allow = { A, B, LOBBY },
    scripts = {
      { file = "minecraft_router.lua", with = { servers = servers, default = default } },
    },
  }
end

local function handshake(host, intent)
  return string.pack("s1", "\0\47" .. string.pack(">s1I2B", host, 25565, intent))
end

test("the name chooses the server, however the client spells it", function(t)
  local route = router(t)
  local hosts = { ["a.example.org"] = A, ["A.EXAMPLE.org.\0FML3\0"] = A, ["x.y.example.org"] = B }
  for host, server in pairs(hosts) do
    local client = route:connect()
    t:equal(client:send(handshake(host, LOGIN)).data, handshake(host, LOGIN))
    t:equal(client:send("\5\0\3bob").verdict, "pass")
    t:equal({ client.server, client.tags.name }, { server, "bob" })
    t:equal(client:send("\255\255\255\255\255\255 encrypted").verdict, "pass")
  end
end)

test("a player who types another name is told so, and a scanner is told nothing", function(t)
  local route = router(t)
  local player, scanner = route:connect(), route:connect()
  player:send(handshake("notexample.org", LOGIN))
  scanner:send(handshake("192.0.2.100", STATUS))
  t:equal({ player.closed, scanner.closed, scanner.sent_to_client },
    { "unknown_host", "unknown_host", {} })
  t:equal(json.decode(player.sent_to_client[1]:sub(4)).text, "There is no server at this address.")
end)

test("other names and the old ping go to the default", function(t)
  local route = router(t, LOBBY)
  for _, first in ipairs { handshake("example.org", STATUS), "\254\1", "\254" } do
    local client = route:connect()
    t:equal({ client:send(first).data, client.server }, { first, LOBBY })
  end
end)

test("a client that says nothing, or speaks another protocol, is closed", function(t)
  local route = router(t, LOBBY)
  local silent, browser, player = route:connect(), route:connect(), route:connect()
  browser:send("GET / HTTP/1.1\r\n\r\n")
  player:send(handshake("a.example.org", LOGIN))
  t:advance("10s")
  t:equal({ silent.closed, browser.closed, player.closed }, { "no_handshake", "malformed" })
end)
