local KEYS = { decoder = "quake3", scripts = { "drop_duplicates.lua" } }

local function numbered(number) return string.pack("<I4", number) .. "payload" end

test("a second copy is dropped, and a late first one is not", function(t)
  local client = t:route(KEYS):connect()
  for _, number in ipairs { 1, 3, 2 } do t:equal(client:send(numbered(number)).verdict, "pass") end
  for number = 1, 3 do t:equal(client:send(numbered(number)).reason, "duplicate") end
end)

test("each side of each session counts for itself", function(t)
  local route = t:route(KEYS)
  for _ = 1, 2 do
    local client = route:connect()
    t:equal(client:send(numbered(1)).verdict, "pass")
    t:equal(client:receive(numbered(1)).verdict, "pass")
    t:equal(client:receive(numbered(1)).reason, "duplicate")
  end
end)

test("packets without a number may repeat", function(t)
  local client = t:route(KEYS):connect()
  for _ = 1, 2 do t:equal(client:send("\255\255\255\255getchallenge").verdict, "pass") end
end)

test("a session from before a reload is checked", function(t)
  local route = t:route { decoder = "quake3" }
  local client = route:connect()
  client:send(numbered(1))
  route:reload(KEYS)
  t:equal(client:send(numbered(1)).reason, "duplicate")
end)

test("params are refused, and so is a route without a decoder", function(t)
  local scripts = { { file = "drop_duplicates.lua", with = { window = 1 } } }
  t:fails(function() t:route { decoder = "quake3", scripts = scripts } end, "unknown param")
  t:fails(function() t:route { scripts = KEYS.scripts } end, "give the route a `decoder`")
end)
