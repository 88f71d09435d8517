local mt = require "testing"

local function flood(client)
  for _ = 1, 10 do client:send(mt.chat("spam")) end
end

-- Floods until the player is banned, and joins again after each kick.
local function strike_out(t, route, name)
  local client
  for _ = 1, 5 do
    client = client and not client.closed and client or mt.join(route, name)
    flood(client)
    t:advance("4s")
  end
  return client
end

test("a flood is rewritten to nothing, and earns one warning", function(t)
  local bob = mt.join(mt.route(t), "bob")
  for _ = 1, 4 do t:equal(bob:send(mt.chat("hi")).verdict, "pass") end
  local fifth = mt.chat("hi")
  t:equal(bob:send(fifth).reason, "chat_flood")
  t:equal(bob.sent_to_server, { fifth:sub(1, 11) .. "\0\0" .. fifth:sub(14) })
  flood(bob)
  t:equal(#bob.sent_to_client, 1)
  assert(bob.sent_to_client[1]:gsub("\0", ""):find("Warning 1: You are sending messages too fast"))
  t:advance("2s")
  t:equal(bob:send(mt.chat("sorry")).verdict, "pass")
end)

test("a resent message gets its first verdict, and costs nothing", function(t)
  local bob, first = mt.join(mt.route(t), "bob"), mt.chat("hi")
  for _ = 1, 10 do t:equal(bob:send(first).verdict, "pass") end
  flood(bob)
  local refused = mt.chat("more")
  bob:send(refused)
  t:advance("10s")
  t:equal({ bob:send(refused).reason, bob:send(first).verdict }, { "chat_flood", "pass" })
  t:equal(bob.tags.strikes, "1")
end)

test("chat cannot be hidden by splitting it, or by sending it unreliably", function(t)
  local bob, command = mt.join(mt.route(t), "bob"), mt.chat_command("spam")
  flood(bob)
  t:equal(bob:send(mt.packet(2, "\1" .. command)).reason, "chat_flood")
  for length = 0, #command do
    t:equal(bob:send(mt.piece(2, 1, command:sub(length + 1))).verdict, "pass")
    local first = bob:send(mt.piece(2, 0, command:sub(1, length)))
    t:equal(first.reason, length < 2 and "malformed" or "chat_flood")
  end
end)

test("a kick says goodbye to both sides", function(t)
  local bob = mt.join(mt.route(t), "bob")
  bob:kick()
  t:equal(mt.goodbye(bob), "A moderator has kicked you.")
  t:equal(bob.sent_to_server, { mt.packet(2, "\0\3") })
end)

test("a ban covers the address and the name, across a crash, until a pardon", function(t)
  local route = mt.route(t)
  t:equal(mt.goodbye(strike_out(t, route, "bob")), "You are banned for ignoring warnings.")
  t:restart("crash")
  t:equal(route:connect { transport = "udp" }.refused, "banned")
  t:equal(mt.goodbye(mt.join(route, "Bob", "192.0.2.2")), "You are banned from this server.")
  route:call("pardon", "bob")
  t:equal(mt.join(route, "bob").closed, nil)
end)

test("a name on the list of banned names is told so", function(t)
  local route = mt.route(t)
  t:list("banned", { "mallory" })
  t:equal(mt.goodbye(mt.join(route, "Mallory")), "You are banned from this server.")
end)

test("a name that is only claimed earns no strike, takes no slot, and times out", function(t)
  local route = mt.route(t)
  t:list("vips", { "alice" })
  local impostor = mt.claim(route, "alice")
  flood(impostor)
  t:equal(impostor:send(mt.reliable("\1\0\17")).reason, "not_logged_in")
  t:equal(impostor.tags, { name = "alice" })
  local bob, carol = mt.join(route, "bob"), mt.join(route, "carol")
  t:advance("15s")
  t:equal({ impostor.closed, bob.closed, carol.closed }, { "login_timeout" })
end)

test("only a listed player gets into a full server", function(t)
  local route = mt.route(t)
  mt.join(route, "bob")
  mt.join(route, "carol")
  t:equal(mt.goodbye(mt.join(route, "alice")), "The server is full.")
  t:list("vips", { "alice" })
  t:equal(mt.join(route, "alice").closed, nil)
end)

test("maintenance leaves only the staff in", function(t)
  local route = mt.route(t)
  t:list("staff", { "alice" })
  local alice, bob = mt.join(route, "alice"), mt.join(route, "bob")
  route:call("maintenance", "on")
  t:advance("1s")
  t:equal({ alice.closed, bob.closed }, { nil, "maintenance" })
  t:equal(mt.goodbye(mt.claim(route, "carol")), "The server is closed for maintenance.")
  route:call("maintenance", "off")
  t:equal(mt.join(route, "carol").closed, nil)
end)

test("a player from before a crash is told to join again", function(t)
  local bob = mt.route(t):connect { transport = "udp" }
  t:equal(bob:send(mt.chat("anyone?")).verdict, "answer")
  t:equal(mt.goodbye(bob), "The connection was lost. Join again in half a minute.")
end)
