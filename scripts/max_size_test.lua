local function keys(with) return { scripts = { { file = "max_size.lua", with = with } } } end

test("a client's packets may have 1400 bytes, and a server's any number", function(t)
  local client = t:route(keys()):connect()
  t:equal(client:send(("x"):rep(1400)).verdict, "pass")
  t:equal(client:send(("x"):rep(1401)), { verdict = "drop", reason = "oversize" })
  t:equal(client:receive(("x"):rep(9000)).verdict, "pass")
end)

test("each direction has its own limit", function(t)
  local client = t:route(keys { max = 2, server_max = 3 }):connect()
  t:equal(client:send("abc").reason, "oversize")
  t:equal(client:receive("abc"), { verdict = "pass", data = "abc" })
  t:equal(client:receive("abcd").reason, "oversize")
end)

test("a session from before a reload is limited", function(t)
  local route = t:route {}
  local client = route:connect()
  route:reload(keys { max = 2 })
  t:equal(client:send("abc").reason, "oversize")
end)

test("wrong params are refused", function(t)
  t:fails(function() t:route(keys { mxa = 1 }) end, "unknown param `mxa`")
  for _, max in ipairs { 0, 1.5, "1KiB", false } do
    t:fails(function() t:route(keys { max = max }) end, "`max` must be a count of bytes")
  end
end)
