local CONNECTIONLESS = "\xff\xff\xff\xff"

local function route(t)
  return t:route { decoder = "quake3", scripts = { "../../config/quake3.lua", "filter.lua" } }
end

test("a client is a player once the server has let it in", function(t)
  local client = route(t):connect()
  client:send(CONNECTIONLESS .. "connectResponse 7")
  t:equal(client.tags, {})
  t:equal(client:receive(CONNECTIONLESS .. "connectResponse 7").verdict, "pass")
  t:equal(client.tags, { role = "player" })
end)

test("each address has its own allowance of queries", function(t)
  local game = route(t)
  local eager, other = game:connect { ip = "192.0.2.1" }, game:connect { ip = "192.0.2.2" }
  for _ = 1, 5 do
    t:equal(eager:send(CONNECTIONLESS .. "getstatus").verdict, "pass")
  end
  t:equal(eager:send(CONNECTIONLESS .. "getinfo").reason, "query_flood")
  t:equal(eager:send(CONNECTIONLESS .. "getchallenge").verdict, "pass")
  t:equal(other:send(CONNECTIONLESS .. "getstatus").verdict, "pass")
  t:advance("1s")
  t:equal(eager:send(CONNECTIONLESS .. "getstatus").verdict, "pass")
end)

test("the remote console is refused", function(t)
  t:equal(route(t):connect():send(CONNECTIONLESS .. "rcon secret quit").reason, "command")
end)
