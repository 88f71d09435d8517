local function keys(with) return { scripts = { { file = "block_pattern.lua", with = with } } } end

test("text is found anywhere, and is no pattern", function(t)
  local client = t:route(keys { text = { "rcon", "a.c" } }):connect()
  t:equal(client:send("\0\xffrcon x"), { verdict = "drop", reason = "blocked" })
  t:equal(client:receive("a.c").reason, "blocked")
  t:equal(client:send("abc"), { verdict = "pass", data = "abc" })
end)

test("hex and patterns work side by side", function(t)
  local client = t:route(keys { hex = "00 FF25", pattern = "^say %d+" }):connect()
  t:equal(client:send("x\0\xff%").reason, "blocked")
  t:equal(client:send("say 42").reason, "blocked")
  t:equal(client:send("\0\xff say 42").verdict, "pass")
end)

test("a match can close the session, even one from before a reload", function(t)
  local route = t:route {}
  local client = route:connect()
  route:reload(keys { text = "rcon", action = "close" })
  t:equal(client:send("rcon"), { verdict = "close", reason = "blocked" })
  t:equal(client.closed, "blocked")
end)

test("brackets and percent signs in their right places are accepted", function(t)
  local patterns = { "%[x", "[(]y", "[]]z", "[^%]]w", "%b()", "100%%", "%%b(.)", "(a(b))" }
  local client = t:route(keys { pattern = patterns }):connect()
  t:equal(client:send("100%").reason, "blocked")
  t:equal(client:send("100").verdict, "pass")
end)

test("wrong params are refused", function(t)
  t:fails(function() t:route(keys()) end, "nothing to block")
  t:fails(function() t:route(keys { txet = "a" }) end, "unknown param `txet`")
  t:fails(function() t:route(keys { text = "" }) end, "empty or broken")
  t:fails(function() t:route(keys { text = { a = "b" }, hex = "00" }) end, "takes strings")
  t:fails(function() t:route(keys { hex = 10 }) end, "in quotes")
  t:fails(function() t:route(keys { hex = "xy" }) end, "empty or broken")
  t:fails(function() t:route(keys { text = "a", action = "ban" }) end, "drop or close")
  for _, pattern in ipairs { "a[", "a%", "a(b", "a)", "([a)" } do
    t:fails(function() t:route(keys { pattern = pattern }) end, "broken entry: " .. pattern)
  end
end)
