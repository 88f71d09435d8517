local function server(t, with)
  t:list("staff", { "alice", "198.51.100.7" })
  return t:route { scripts = { "fixtures/names.lua", { file = "maintenance.lua", with = with } } }
end

local function join(route, name, ip)
  local client = route:connect { ip = ip }
  client:send("name " .. name)
  return client
end

test("it kicks those who are in, and tells newcomers why, until it is off", function(t)
  local route = server(t)
  local bob = join(route, "bob")
  t:equal(route:call("maintenance"), "maintenance is off")
  t:equal(route:call("maintenance", "on"), "maintenance is on")
  t:equal(route:connect():send("hello"), { verdict = "close", reason = "maintenance" })
  t:advance("1s")
  t:equal(bob.sent_to_client, { "goodbye: maintenance" })
  t:equal(route:call("maintenance", "off"), "maintenance is off")
  t:equal(join(route, "bob").closed, nil)
end)

test("staff stay and get in, by name or by address", function(t)
  local route = server(t, { list = "staff" })
  local alice = join(route, "alice")
  route:call("maintenance", "on")
  local dave = join(route, "dave", "198.51.100.7")
  t:advance("2s")
  t:equal({ alice.closed, dave.closed }, {})
  t:equal(join(route, "198.51.100.7").closed, "maintenance")
  t:equal(alice:send("name eve").reason, "maintenance")
end)

test("it holds across a crash, and for its own route alone", function(t)
  local route, other = server(t), server(t)
  route:call("maintenance", "on")
  t:restart("crash")
  t:equal({ join(route, "bob").closed, join(other, "bob").closed }, { "maintenance" })
end)

test("the store's key is the switch", function(t)
  t:store_set("maintenance:test", true, 60)
  local route = server(t)
  t:equal(join(route, "bob").closed, "maintenance")
  t:advance("1m")
  t:equal(join(route, "bob").closed, nil)
end)

test("mistakes are named", function(t)
  t:fails(function() server(t):call("maintenance", "yes") end, "write `on` or `off`")
  t:fails(function() server(t, { staff = "a" }) end, "unknown param `staff`")
end)
