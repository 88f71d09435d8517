local function keys(with)
  return { scripts = { { file = "reflection_guard.lua", with = with } } }
end

local UDP, LARGE = { transport = "udp" }, ("x"):rep(1000)

test("a UDP client gets three times the bytes that it sent", function(t)
  local client = t:route(keys()):connect(UDP)
  client:send("ab")
  t:equal(client:receive("1234567"), { verdict = "drop", reason = "reflection" })
  t:equal(client:receive("1234").verdict, "pass")
  t:equal(client:receive("56").verdict, "pass")
  t:equal(client:receive("7").reason, "reflection")
end)

test("going on sending proves nothing, and neither does sending the proof", function(t)
  local client = t:route(keys { ratio = 1.5, proof = "4f 4b" }):connect(UDP)
  for _ = 1, 10 do
    client:send("OK")
    t:advance("1s")
  end
  t:equal(client:receive(("x"):rep(31)).reason, "reflection")
  t:equal(client:receive(("x"):rep(30)).verdict, "pass")
end)

test("the server's acceptance lifts the limit", function(t)
  local client = t:route(keys { proof = "4f 4b" }):connect(UDP)
  client:send("join")
  t:equal(client:receive("not OK").verdict, "pass")
  t:equal(client:receive(LARGE).reason, "reflection")
  t:equal(client:receive("OK" .. LARGE).verdict, "pass")
  t:equal(client:receive(LARGE).verdict, "pass")
end)

test("WebSocket and TCP clients are not limited", function(t)
  local route = t:route(keys())
  t:equal(route:connect():receive(LARGE).verdict, "pass")
  t:equal(route:connect { transport = "tcp" }:receive(LARGE).verdict, "pass")
end)

test("a session from before a reload plays on, and a reload frees no other", function(t)
  local route = t:route {}
  local player = route:connect(UDP)
  route:reload(keys())
  local stranger = route:connect(UDP)
  route:reload(keys())
  t:equal(player:receive(LARGE).verdict, "pass")
  t:equal(stranger:receive(LARGE).reason, "reflection")
end)

test("wrong params are refused", function(t)
  t:fails(function() t:route(keys { ration = 1 }) end, "unknown param `ration`")
  t:fails(function() t:route(keys { ratio = "3x" }) end, "`ratio` must be a number")
  t:fails(function() t:route(keys { proof = "" }) end, "`proof` must be bytes in hex")
end)
