local SCHEMA = "../config/schemas/rpc.yaml"

local function keys(with, decoder)
  return { decoder = decoder or SCHEMA, scripts = { { file = "session_time.lua", with = with } } }
end

local function move(time)
  return { name = "Move", fields = { entity = 1, time = time, position = { x = 0, y = 0, z = 0 } } }
end

-- Gives the reason for a refusal, or "pass".
local function stamp(client, time)
  local out = client:send { seq = 1, ack = 0, move(time) }
  return out.reason or out.verdict
end

test("a clock may start anywhere and lag, but not leap", function(t)
  local bob = t:route(keys()):connect()
  t:equal(stamp(bob, 500000), "pass")
  t:advance("10s")
  local out = bob:send { seq = 2, ack = 0, move(513000), move(501000), move(512000) }
  t:equal(out.decoded.messages, { move(501000), move(512000) })
end)

test("a clock that runs fast is caught, and one that drifts is not", function(t)
  local route = t:route(keys())
  local cheat, honest = route:connect(), route:connect()
  for second = 0, 30 do
    t:equal(stamp(cheat, second * 1100), second <= 20 and "pass" or "future_time")
    t:advance("1s")
  end
  stamp(honest, 0)
  t:advance("1h")
  t:equal(stamp(honest, 3603000), "pass")
end)

test("time may count from connecting, or from 1970", function(t)
  local bob = t:route(keys { since = "connect" }):connect()
  t:advance("3s")
  t:equal({ stamp(bob, 6000), stamp(bob, 4000) }, { "future_time", "pass" })
  bob = t:route(keys { since = "unix", ticks_per_second = 1 }):connect()
  t:equal({ stamp(bob, 1893456006), stamp(bob, 1893456004) }, { "future_time", "pass" })
end)

test("a clock may wrap", function(t)
  local bob = t:route(keys { wraps_at = 65536 }):connect()
  stamp(bob, 65000)
  t:advance("1s")
  t:equal({ stamp(bob, 464), stamp(bob, 65100) }, { "pass", "pass" })
  t:equal(stamp(bob, 9000), "future_time")
end)

test("a header's timestamp costs the packet, and one that is no number sets no clock", function(t)
  local loose = keys({ field = "clock", ticks_per_second = 1 }, "fixtures/loose.yaml")
  local bob = t:route(loose):connect()
  local function packet(time) return string.pack("<dBff", time, 1, 0, 0) end
  for _, time in ipairs { 0 / 0, math.huge, -1 } do
    t:equal(bob:send(packet(time)).reason, "future_time")
  end
  t:equal(bob:send(packet(5)).verdict, "pass")
  t:equal(bob:send(packet(8)).reason, "future_time")
  t:equal(bob:receive(string.pack("<dBff", 99, 2, 0, 0)).verdict, "pass")
end)

test("a session from before a reload is checked from its next timestamp", function(t)
  local route = t:route { decoder = SCHEMA }
  local bob = route:connect()
  route:reload(keys { since = "connect" })
  t:equal({ stamp(bob, 90000), stamp(bob, 99000) }, { "pass", "future_time" })
end)

test("wrong params are refused, and so is a route without a decoder", function(t)
  t:fails(function() t:route(keys { feild = "at" }) end, "unknown param `feild`")
  t:fails(function() t:route(keys { since = "boot" }) end, "`since` must be")
  t:fails(function() t:route(keys { tolerance_seconds = "2s" }) end, "must be a number above 0")
  t:fails(function() t:route(keys { wraps_at = 256 }) end, "more than twice the tolerance")
  t:fails(function() t:route { scripts = { "session_time.lua" } } end, "give the route a `decoder`")
end)
