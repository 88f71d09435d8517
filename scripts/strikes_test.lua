local function strict(t, with)
  local filter = { file = "builtin:block_pattern", with = { text = "spam", action = "warn" } }
  local strikes = { file = "strikes.lua", with = with }
  return t:route { scripts = { "fixtures/names.lua", filter, strikes } }
end

local function join(route, name, ip)
  return route:connect { query = { name = name }, ip = ip }
end

local function spam(client, times)
  for _ = 2, times do client:send("spam") end
  return client:send("spam")
end

test("a player is warned twice, kicked twice, and then banned", function(t)
  local route = strict(t)
  local bob = join(route, "bob")
  t:equal(spam(bob, 2), { verdict = "drop", reason = "blocked" })
  t:equal({ bob.tags.strikes, bob:send("hello").verdict }, { "2", "pass" })
  t:equal(spam(bob, 1), { verdict = "close", reason = "too_many_strikes" })
  t:equal(spam(join(route, "Bob"), 1).reason, "too_many_strikes")
  t:equal(spam(join(route, "bob"), 1).reason, "struck_out")
  t:equal(join(route, "carol").refused, "banned")
  t:advance("1h")
  t:equal(spam(join(route, "bob"), 1).verdict, "drop")
end)

test("strikes and bans hold across a crash", function(t)
  local route = strict(t, { kick_at = 2, ban_at = 2 })
  spam(join(route, "bob"), 1)
  t:restart("crash")
  t:equal(spam(join(route, "bob"), 1).reason, "struck_out")
  t:restart("crash")
  t:equal(join(route, "bob").refused, "banned")
end)

test("nobody earns strikes for another by their name or their address", function(t)
  local route = strict(t)
  spam(join(route, "bob", "192.0.2.9"), 2)
  spam(join(route, "eve"), 2)
  local bob = join(route, "bob")
  spam(bob, 1)
  t:equal(bob.tags.strikes, "1")
end)

test("strikes are forgotten", function(t)
  local bob = join(strict(t, { forget_seconds = 60 }), "bob")
  spam(bob, 2)
  t:advance("1m")
  t:equal({ spam(bob, 1).verdict, bob.tags.strikes }, { "drop", "1" })
end)

test("a pardon lifts one player's ban, in any letter case", function(t)
  local route = strict(t, { ban_at = 1 })
  spam(join(route, "Bob"), 1)
  spam(join(route, "eve", "192.0.2.9"), 1)
  t:equal(route:call("pardon", "bOB"), "pardoned bOB")
  t:equal(join(route, "Bob").refused, nil)
  t:equal(join(route, "eve", "192.0.2.9").refused, "banned")
end)

test("a pardon forgets one player's strikes", function(t)
  local route = strict(t)
  spam(join(route, "bob"), 2)
  spam(join(route, "bob junior"), 1)
  route:call("pardon", "bob")
  t:equal(t:store_get("strikes:192.0.2.1 bob"), nil)
  t:equal(t:store_get("strikes:192.0.2.1 bob junior"), 1)
end)

test("mistakes are named", function(t)
  local route = strict(t)
  t:fails(function() route:call("pardon", "bob") end, "bob has no strikes and no ban")
  t:fails(function() route:call("pardon") end, "write `pardon NAME`")
  t:fails(function() route:call("pradon", "bob") end, "no script knows the command `pradon`")
  t:fails(function() strict(t, { kick = 1 }) end, "unknown param `kick`")
  t:fails(function() strict(t, { ban_at = "5" }) end, "`ban_at` must be a number")
end)
