local SCHEMA = "../config/schemas/rpc.yaml"

local function keys(with)
  return { decoder = SCHEMA, scripts = { { file = "rpc_guard.lua", with = with } } }
end

local function call(entity, name)
  return { name = name or "RunOnServer", fields = { entity = entity, method = 1, arguments = "" } }
end
local function grant(entity) return { name = "Grant", fields = { entity = entity } } end
local function revoke(entity) return { name = "Revoke", fields = { entity = entity } } end

local last = 0
local function packet(...)
  last = last + 1
  return { seq = last, ack = 0, ... }
end

test("a client may call on an entity from its grant to its revocation", function(t)
  local route = t:route(keys())
  local bob, eve = route:connect(), route:connect()
  t:equal(bob:send(packet(call(7))).reason, "not_owner")
  bob:receive(packet(grant(7)))
  t:equal(bob:send(packet(call(7))).verdict, "pass")
  t:equal(eve:send(packet(call(7))).reason, "not_owner")
  bob:receive(packet(revoke(7)))
  t:equal(bob:send(packet(call(7))).reason, "not_owner")
end)

test("the rest of the packet passes", function(t)
  local bob = t:route(keys()):connect()
  bob:receive(packet(grant(7)))
  local position = { x = 0, y = 0, z = 0 }
  local move = { name = "Move", fields = { entity = 8, time = 0, position = position } }
  local out = bob:send(packet(call(8), move, call(7), call(9)))
  t:equal(out.verdict, "pass")
  t:equal(out.decoded.messages, { call(7) })
end)

test("the server's last word stands, whatever the order of arrival", function(t)
  local bob = t:route(keys()):connect()
  bob:receive { seq = 65534, ack = 0, grant(9) }
  bob:receive { seq = 0, ack = 0, revoke(7), grant(8) }
  bob:receive { seq = 65535, ack = 0, grant(7), revoke(8), revoke(9), grant(10) }
  local out = bob:send(packet(call(7), call(8), call(9), call(10)))
  t:equal(out.decoded.messages, { call(8), call(10) })
end)

test("a session owns up to 1,024 entities at a time", function(t)
  local bob = t:route(keys()):connect()
  for entity = 1, 1025 do bob:receive(packet(grant(entity))) end
  t:equal(bob:send(packet(call(1024), call(1025))).decoded.messages, { call(1024) })
  bob:receive(packet(revoke(1), grant(1025)))
  t:equal(bob:send(packet(call(1), call(1025))).decoded.messages, { call(1025) })
end)

test("the names are params", function(t)
  local with = { calls = "RunOnServer", grant = { "RunOnClient", "Multicast" }, entity = "method" }
  local bob = t:route(keys(with)):connect()
  t:equal(bob:send(packet(call(7))).reason, "not_owner")
  bob:receive(packet(call(8, "Multicast")))
  t:equal(bob:send(packet(call(7))).verdict, "pass")
end)

test("a session from before a reload loses only what is revoked", function(t)
  local route = t:route { decoder = SCHEMA }
  local bob = route:connect()
  route:reload(keys())
  t:equal(bob:send(packet(call(7))).verdict, "pass")
  bob:receive(packet(revoke(7)))
  t:equal(bob:send(packet(call(7))).reason, "not_owner")
end)

test("wrong params are refused, and so is a route without a decoder", function(t)
  t:fails(function() t:route(keys { call = "Fire" }) end, "unknown param `call`")
  t:fails(function() t:route(keys { calls = { "Fire", 2 } }) end, "`calls` must be a message's")
  t:fails(function() t:route(keys { revoke = "Grant" }) end, "`Grant` is named twice")
  t:fails(function() t:route { scripts = { "rpc_guard.lua" } } end, "give the route a `decoder`")
end)
