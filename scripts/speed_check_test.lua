local SCHEMA = "../config/schemas/rpc.yaml"

local function keys(with, decoder)
  with = with or { max_speed = 10 }
  return { decoder = decoder or SCHEMA, scripts = { { file = "speed_check.lua", with = with } } }
end

local LOOSE = keys(
  { max_speed = 10, move = "Walk", teleport = "Place", position = "to" },
  "fixtures/loose.yaml"
)

-- Each gives the reason for a refusal, or "pass".
local last = 0
local function move(client, x, more)
  last, more = last + 1, more or {}
  local position = { x = x, y = more.y or 0, z = 0 }
  local fields = { entity = more.entity or 1, time = 0, position = position }
  local out = client:send { seq = more.seq or last, ack = 0, { name = "Move", fields = fields } }
  return out.reason or out.verdict
end

local function walk(client, x)
  local out = client:send { clock = 0, { name = "Walk", fields = { to = { x, 0 } } } }
  return out.reason or out.verdict
end

test("top speed passes, even in bunches, and a jump does not", function(t)
  local bob = t:route(keys()):connect()
  for x = 0, 90 do
    t:equal(move(bob, x), "pass")
    if x % 15 == 0 then t:advance("1500ms") end
  end
  t:equal(move(bob, 120, { y = 30 }), "too_fast")
  t:equal(move(bob, 91), "pass")
end)

test("small steps add up, and standing still saves no more than the slack", function(t)
  local bob = t:route(keys()):connect()
  for _ = 1, 30 do
    t:advance("1s")
    move(bob, 0)
  end
  for step = 1, 320 do t:equal(move(bob, step / 16), "pass") end
  t:equal(move(bob, 321 / 16), "too_fast")
end)

test("a player whose packets were lost turns up where it could have got to", function(t)
  local bob = t:route(keys()):connect()
  move(bob, 0)
  t:advance("10s")
  t:equal(move(bob, 121), "too_fast")
  t:equal(move(bob, 100), "pass")
end)

test("a late move costs nothing, and gains nothing", function(t)
  local bob = t:route(keys()):connect()
  move(bob, 0, { seq = 1 })
  move(bob, 15, { seq = 4 })
  t:equal(move(bob, 10, { seq = 2 }), "stale_move")
  t:equal(move(bob, 999, { seq = 3 }), "stale_move")
  t:equal(move(bob, 20, { seq = 5 }), "pass")
end)

test("the server may put a player elsewhere", function(t)
  local bob = t:route(LOOSE):connect()
  walk(bob, 0)
  bob:receive { clock = 0, { name = "Place", fields = { to = { 500, 0 } } } }
  t:equal({ walk(bob, 1), walk(bob, 501), walk(bob, 900) }, { "stale_move", "pass", "stale_move" })
  t:advance("6s")
  t:equal(walk(bob, 900), "too_fast")
end)

test("a teleport that names no place allows that entity one jump", function(t)
  local bob = t:route(keys()):connect()
  move(bob, 0)
  move(bob, 0, { entity = 2 })
  bob:receive { seq = 1, ack = 0, { name = "Grant", fields = { entity = 1 } } }
  t:equal(move(bob, 500, { entity = 2 }), "too_fast")
  t:equal({ move(bob, 1), move(bob, 500), move(bob, 900) }, { "pass", "pass", "too_fast" })
end)

test("a position that is no number never counts, not even as the first", function(t)
  local bob = t:route(LOOSE):connect()
  for _, x in ipairs { 0 / 0, math.huge, -math.huge } do
    t:equal(bob:send(string.pack("<dBff", 0, 1, x, 0)).reason, "bad_position")
    t:equal({ walk(bob, 0), walk(bob, 3e38) }, { "pass", "too_fast" })
  end
end)

test("a crowd of entities does not push out one that moves", function(t)
  local bob = t:route(keys()):connect()
  for entity = 1, 256 do t:equal(move(bob, 0, { entity = entity }), "pass") end
  t:equal(move(bob, 0, { entity = 257 }), "too_many_entities")
  t:advance("60s")
  move(bob, 0)
  t:equal(move(bob, 0, { entity = 257 }), "pass")
  t:equal(move(bob, 500), "too_fast")
end)

test("a session from before a reload is checked from its next move", function(t)
  local route = t:route { decoder = SCHEMA }
  local bob = route:connect()
  route:reload(keys())
  t:equal({ move(bob, 500), move(bob, 0) }, { "pass", "too_fast" })
end)

test("wrong params are refused, and so is a route without a decoder", function(t)
  t:fails(function() t:route(keys { move = "Run" }) end, "`max_speed` is required")
  t:fails(function() t:route(keys { max_speed = "fast" }) end, "`max_speed` must be a number")
  t:fails(function() t:route(keys { max_speed = 1, move = 6 }) end, "`move` must be a name")
  t:fails(function() t:route(keys { speed = 1 }) end, "unknown param `speed`")
  t:fails(function() t:route { scripts = keys().scripts } end, "give the route a `decoder`")
end)
