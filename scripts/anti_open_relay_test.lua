local A, B, C = "192.0.2.100:7001", "192.0.2.100:7002", "192.0.2.101:7001"

local function keys(with)
  local scripts = with and { { file = "anti_open_relay.lua", with = with } }
  return { upstream = "prefix", allow = "udp://192.0.2.0/24:7000-7999", scripts = scripts }
end

test("a session reaches only so many destinations", function(t)
  local route = t:route(keys { destinations = 2 })
  local client = route:connect()
  t:equal(client:send("hi", A), { verdict = "pass", data = "hi" })
  t:equal(client:send("hi", B).verdict, "pass")
  t:equal(client:send("hi", C), { verdict = "drop", reason = "too_many_destinations" })
  t:equal(client:send("hi", A).verdict, "pass")
  t:equal(route:connect():send("hi", C).verdict, "pass")
end)

test("a silent destination gets only so many packets", function(t)
  local client = t:route(keys { unanswered = 1 }):connect()
  client:send("hi", A)
  client:send("hi", B)
  t:equal(client:send("hi", A).reason, "no_answer")
  t:equal(client:receive("hello", A), { verdict = "pass", data = "hello" })
  for _ = 1, 5 do t:equal(client:send("hi", A).verdict, "pass") end
  t:equal(client:send("hi", B).reason, "no_answer")
end)

test("each destination gets only the game's greeting until it answers", function(t)
  local client = t:route(keys { first_packet = "FF ff", destinations = 2 }):connect()
  t:equal(client:send("\xff", C).reason, "first_packet")
  t:equal(client:send("\xff\xffhi", A).verdict, "pass")
  t:equal(client:send("move", A).reason, "first_packet")
  client:receive("hello", A)
  t:equal(client:send("move", A).verdict, "pass")
  t:equal(client:send("move", B).reason, "first_packet")
  t:equal(client:send("\xff\xffhi", B).verdict, "pass")
end)

test("a session from before a reload plays on, within the counts", function(t)
  local route = t:route(keys())
  local client = route:connect()
  client:send("\xffhi", A)
  route:reload(keys { first_packet = "ff", destinations = 1 })
  t:equal(client:receive("state", A).verdict, "pass")
  t:equal(client:send("move", A).verdict, "pass")
  t:equal(client:send("move", B).reason, "too_many_destinations")
end)

test("wrong params are refused", function(t)
  t:fails(function() t:route(keys { destination = 1 }) end, "unknown param `destination`")
  t:fails(function() t:route(keys { unanswered = 0 }) end, "`unanswered` must be a count")
  t:fails(function() t:route(keys { first_packet = "fff" }) end, "must be bytes in hex")
  t:fails(function() t:route(keys { first_packet = 10 }) end, "in quotes")
end)
