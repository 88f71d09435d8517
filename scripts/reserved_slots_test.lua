local function server(t, with)
  t:list("vips", { "Alice", "198.51.100.0/24" })
  local slots = { file = "reserved_slots.lua", with = with }
  return t:route { scripts = { "fixtures/names.lua", slots } }
end

local function join(route, name, ip)
  local client = route:connect { ip = ip }
  client:send("name " .. name)
  return client
end

test("only listed names and addresses get into a full server", function(t)
  local route = server(t, { slots = 1 })
  t:equal(join(route, "bob").closed, nil)
  t:equal(join(route, "carol").sent_to_client, { "goodbye: server_full" })
  t:equal(join(route, "alice").closed, nil)
  t:equal(join(route, "dave", "198.51.100.7").closed, nil)
  t:equal(join(route, "198.51.100.7").closed, "server_full")
end)

test("a slot is free again once its player has left, or the proxy has crashed", function(t)
  local route = server(t, { slots = 1 })
  join(route, "bob"):close()
  t:equal(join(route, "carol").closed, nil)
  t:restart("crash")
  t:equal(join(route, "dave").closed, nil)
end)

test("a listed player takes a slot, and one who has sent nothing does not", function(t)
  local route = server(t, { slots = 2 })
  route:connect()
  join(route, "alice")
  t:equal({ join(route, "bob").closed, join(route, "carol").closed }, { nil, "server_full" })
end)

test("a server browser takes no slot, and is answered by a full server", function(t)
  t:list("vips", {})
  local slots = { file = "reserved_slots.lua", with = { slots = 1 } }
  local route = t:route { decoder = "quake3", scripts = { slots } }
  local function verdict(command)
    return route:connect():send("\xff\xff\xff\xff" .. command).verdict
  end
  local commands = { "getinfo", "getstatus", "getchallenge", "getinfo", "getchallenge" }
  for index, command in ipairs(commands) do
    t:equal(verdict(command), index < #commands and "pass" or "close")
  end
end)

test("a player keeps a public slot, but cannot swap a listed name for another", function(t)
  local route = server(t, { slots = 1 })
  local bob, alice = join(route, "bob"), join(route, "alice")
  t:equal(bob:send("name robert").verdict, "pass")
  t:equal(alice:send("hello").verdict, "pass")
  t:equal(alice:send("name eve").reason, "server_full")
end)

test("a change to the list applies to the next player, and throws nobody out", function(t)
  local route = server(t, { slots = 0 })
  local alice = join(route, "alice")
  t:list("vips", { "bob" })
  t:equal({ join(route, "bob").closed, alice:send("hello").verdict }, { nil, "pass" })
end)

test("mistakes are named", function(t)
  t:fails(function() server(t) end, "`slots` is required")
  t:fails(function() server(t, { slots = 1, lsit = "a" }) end, "unknown param `lsit`")
  t:fails(function() server(t, { slots = 1, list = "vip" }) end, "did you mean `vips`")
end)
