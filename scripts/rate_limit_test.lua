local function keys(with) return { scripts = { { file = "rate_limit.lua", with = with } } } end

local function passed(client, count)
  local total = 0
  for _ = 1, count do
    if client:send("x").verdict == "pass" then total = total + 1 end
  end
  return total
end

local function flood(t, client, seconds)
  for _ = 1, seconds do
    passed(client, 5)
    t:advance("1s")
  end
end

test("by default a session gets a burst of 500 packets, and then 250 a second", function(t)
  local route = t:route(keys())
  local client = route:connect()
  t:equal(passed(client, 600), 500)
  t:equal(client:send("x"), { verdict = "drop", reason = "rate_limit" })
  t:equal(client:receive("x").verdict, "pass")
  t:equal(passed(route:connect(), 1), 1)
  t:advance("1s")
  t:equal(passed(client, 300), 250)
end)

test("bytes are limited for a session and for an address", function(t)
  local route = t:route(keys { bytes_per_second = 5, bytes_per_second_per_ip = 6 })
  local first, second = route:connect(), route:connect()
  t:equal(first:send("0123456789").verdict, "pass")
  t:equal(first:send("x").reason, "rate_limit")
  t:equal(second:send("xyz").reason, "ip_rate_limit")
  t:equal(second:send("xy").verdict, "pass")
end)

test("an IPv6 /64 is one address", function(t)
  local route = t:route(keys { packets_per_second_per_ip = 3, burst_seconds = 1 })
  t:equal(passed(route:connect { ip = "2001:db8::1" }, 2), 2)
  t:equal(passed(route:connect { ip = "2001:db8::2" }, 2), 1)
  t:equal(passed(route:connect { ip = "2001:db8:0:1::1" }, 2), 2)
end)

test("forged datagrams do not spend a WebSocket player's allowance", function(t)
  local route = t:route(keys { packets_per_second_per_ip = 1 })
  t:equal(passed(route:connect { transport = "udp" }, 5), 2)
  t:equal(passed(route:connect(), 5), 2)
end)

test("a repeat offender is banned, across reconnects and with its other sessions", function(t)
  local route = t:route(keys { packets_per_second = 1, ban_after = 3, ban_seconds = 60 })
  local first, second = route:connect(), route:connect()
  flood(t, first, 2)
  t:equal(first.closed, nil)
  passed(second, 5)
  t:equal({ first.closed, second.closed }, { "banned", "flood" })
  t:equal(route:connect().refused, "banned")
  t:equal(route:connect { ip = "192.0.2.2" }.refused, nil)
  t:advance("60s")
  t:equal(route:connect().refused, nil)
end)

test("one strike can be enough", function(t)
  local client = t:route(keys { packets_per_second = 1, ban_after = 1 }):connect()
  t:equal(passed(client, 3), 2)
  t:equal(client.closed, "flood")
end)

test("strikes are forgiven", function(t)
  local client = t:route(keys { packets_per_second = 1, ban_after = 2 }):connect()
  for _ = 1, 5 do
    flood(t, client, 1)
    t:advance("1m")
  end
  t:equal(client.closed, nil)
end)

test("bans can be turned off", function(t)
  local client = t:route(keys { packets_per_second = 1, ban_after = "off" }):connect()
  flood(t, client, 30)
  t:equal(client.closed, nil)
end)

test("a session from before a reload is limited, and a reload refills nothing", function(t)
  local route = t:route {}
  local client = route:connect()
  route:reload(keys { packets_per_second = 1 })
  t:equal(passed(client, 3), 2)
  route:reload(keys { packets_per_second = 1 })
  t:equal(passed(client, 3), 0)
end)

test("a fleet's limit holds on a proxy that is alone", function(t)
  local client = t:route(keys { packets_per_second_per_ip = 1, scope = "fleet" }):connect()
  t:equal(passed(client, 3), 2)
end)

test("wrong params are refused", function(t)
  t:fails(function() t:route(keys { scope = "world" }) end, "`scope` must")
  t:fails(function() t:route(keys { packets = 1 }) end, "unknown param `packets`")
  t:fails(function() t:route(keys { bytes_per_second = "1KiB" }) end, "`bytes_per_second` must")
  t:fails(function() t:route(keys { ban_after = 0 }) end, "`ban_after` must")
  t:fails(function() t:route(keys { ban_seconds = "off" }) end, "`ban_seconds` must")
end)
