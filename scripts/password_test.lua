local function keys(with)
  return { scripts = { { file = "password.lua", with = with or { password = "open sesame" } } } }
end

local function try(route, password, ip)
  return route:connect { ip = ip, query = { password = password } }
end

test("a WebSocket client gives the password in its query", function(t)
  local route = t:route(keys())
  t:equal(try(route, "open sesame"):send("hi"), { verdict = "pass", data = "hi" })
  t:equal(try(route, "open").refused, "wrong_password")
  t:equal(route:connect().refused, "wrong_password")
end)

test("so does a WebTransport client", function(t)
  local route = t:route { listen = "wt://127.0.0.1:4433", scripts = keys().scripts }
  local client = route:connect { transport = "wt", query = { password = "open sesame" } }
  t:equal(client:send("hi"), { verdict = "pass", data = "hi" })
  t:equal(route:connect { transport = "wt" }.refused, "wrong_password")
end)

test("a UDP or TCP client gives it in its first packet, and the server never sees it", function(t)
  local route = t:route(keys())
  for _, transport in ipairs { "udp", "tcp" } do
    local client = route:connect { transport = transport }
    t:equal(client:receive("secret"), { verdict = "drop", reason = "password" })
    t:equal(client:send("open sesame\nhi\n"), { verdict = "pass", data = "hi\n" })
    t:equal(client:send("a\nb").data, "a\nb")
    t:equal(client:receive("hello").verdict, "pass")
    local stranger = route:connect { transport = transport }
    t:equal(stranger:send("open sesame!\nhi"), { verdict = "close", reason = "wrong_password" })
  end
end)

test("the first packet may be the password alone", function(t)
  local udp = t:route(keys()):connect { transport = "udp" }
  t:equal(udp:send("open sesame"), { verdict = "drop", reason = "password" })
  t:equal(udp:send("hi").data, "hi")

  local raw = keys()
  raw.upstream = "tcp://192.0.2.100:7777"
  t:equal(t:route(raw):connect { transport = "tcp" }:send("open sesame\n").data, "")
end)

test("after five wrong guesses an address has to wait, even with the right one", function(t)
  local route = t:route(keys())
  for host = 1, 5 do t:equal(try(route, "no", "2001:db8::" .. host).refused, "wrong_password") end
  t:equal(try(route, "open sesame", "2001:db8::6").refused, "too_many_guesses")
  t:equal(try(route, "open sesame", "2001:db8:1::6").refused, nil)
  t:advance("1m")
  t:equal(try(route, "open sesame", "2001:db8::6").refused, nil)
end)

test("right guesses and forged datagrams lock nobody out", function(t)
  local route = t:route(keys { password = 1234, guesses_per_minute = 1 })
  route:connect { transport = "udp" }:send("no")
  for _ = 1, 3 do t:equal(try(route, "1234").refused, nil) end
  t:equal(route:connect { transport = "udp" }:send("1234").reason, "too_many_guesses")
end)

test("sessions from before a reload are asked too, and only once", function(t)
  local route = t:route {}
  local knows, does_not = try(route, "open sesame"), route:connect()
  route:reload(keys())
  t:equal(knows:receive("hello").verdict, "pass")
  t:equal(does_not:receive("hello"), { verdict = "close", reason = "wrong_password" })
  route:reload(keys { password = "another" })
  t:equal(knows:send("hi").verdict, "pass")
end)

test("wrong params are refused", function(t)
  t:fails(function() t:route(keys {}) end, "`password` is required")
  t:fails(function() t:route(keys { password = "" }) end, "`password` is required")
  t:fails(function() t:route(keys { pasword = "x" }) end, "unknown param `pasword`")
  t:fails(function() t:route(keys { password = "x", guesses_per_minute = 0 }) end, "above 0")
end)
