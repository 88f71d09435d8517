local RED, BLUE = "udp://192.0.2.100:7001", "udp://blue.example:7002"

local function keys(with, file)
  with = with or { servers = { red = RED, blue = BLUE, barred = "udp://192.0.2.100:53" } }
  local scripts = { { file = file or "token_router.lua", with = with } }
  return { upstream = "script", allow = { RED, BLUE }, scripts = scripts }
end

test("a WebSocket client gives the token in its query", function(t)
  local route = t:route(keys())
  local client = route:connect { query = { token = "blue" } }
  t:equal(client.server, BLUE)
  t:equal(client:send("red\nhi"), { verdict = "pass", data = "red\nhi" })
  t:equal(route:connect { query = { token = "green" } }.refused, "token_unknown")
  t:equal(route:connect().refused, "token_missing")
end)

test("so does a WebTransport client", function(t)
  local settings = keys()
  settings.listen = "wt://127.0.0.1:4433"
  t:equal(t:route(settings):connect { transport = "wt", query = { token = "blue" } }.server, BLUE)
end)

test("a reload keeps a session whose server a wildcard admits by its name", function(t)
  local settings = keys()
  settings.allow = { "udp://*.example:7002" }
  local route = t:route(settings)
  local client = route:connect { query = { token = "blue" } }
  route:reload(settings)
  t:equal(client:send("hi").verdict, "pass")
  settings.allow = { RED }
  route:reload(settings)
  t:equal(client.closed, "destination_denied")
end)

test("a UDP or TCP client gives it in its first packet, and the server never sees it", function(t)
  local route = t:route(keys())
  for _, transport in ipairs { "udp", "tcp" } do
    local client = route:connect { transport = transport }
    t:equal(client.server, nil)
    t:equal(client:send("red\nhi"), { verdict = "pass", data = "hi" })
    t:equal(client:send("blue\nhi").data, "blue\nhi")
    t:equal(client.server, RED)
    t:equal(client:receive("hello").verdict, "pass")
    local stranger = route:connect { transport = transport }
    t:equal(stranger:send("green\nhi"), { verdict = "close", reason = "token_unknown" })
  end
end)

test("the first packet may be the token alone", function(t)
  local client = t:route(keys()):connect { transport = "udp" }
  t:equal(client:send("red"), { verdict = "drop", reason = "token" })
  t:equal(client.server, RED)
end)

test("`allow` has the last word", function(t)
  local route = t:route(keys())
  t:equal(route:connect { query = { token = "barred" } }.refused, "destination_denied")
  t:equal(route:connect { transport = "udp" }:send("barred\nhi").reason, "destination_denied")
end)

test("a session that another script routed keeps its server after a reload", function(t)
  local route = t:route(keys(nil, "builtin:token_router"))
  local routed, waiting = route:connect { transport = "udp" }, route:connect { transport = "udp" }
  routed:send("red")
  route:reload(keys())
  t:equal(routed:send("move").data, "move")
  t:equal(waiting:send("blue\nhi").data, "hi")
  t:equal({ routed.server, waiting.server }, { RED, BLUE })
end)

test("wrong params are refused", function(t)
  t:fails(function() t:route(keys {}) end, "`servers` is required")
  t:fails(function() t:route(keys { server = RED }) end, "unknown param `server`")
  t:fails(function() t:route(keys { servers = { RED } }) end, "must map tokens to URLs")
  t:fails(function() t:route(keys { servers = { a = "host:1" } }) end, "udp://HOST:PORT")
end)
