local mt = require "testing"

local function connect(t)
  return t:route { decoder = "minetest.lua" }:connect { transport = "udp" }
end

test("each type of packet gives one message", function(t)
  local client = connect(t)
  local function message(bytes) return client:send(bytes).decoded.messages[1] end
  t:equal(message(mt.packet(2, "\0\0\255\220")), { name = "ack", fields = { number = 65500 } })
  t:equal(message(mt.reliable("\0\2")).name, "ping")
  t:equal(message(mt.packet(2, "\1\0\35")), { name = "command", fields = { id = 35 } })
  t:equal(message(mt.piece(3, 2, "x")).fields, { split = 7, count = 3, index = 2 })
  t:equal(message(mt.chat("hi")).fields, { text = "hi", cut = false, resent = false })
  t:equal(message(mt.packet(2, "\1\0\50\0\2\0\233\216\61")).fields.text, "é\u{fffd}")
end)

test("a packet that is cut anywhere is malformed, or is chat that says so", function(t)
  local client = connect(t)
  for _, whole in ipairs { mt.init("bob"), mt.reliable("\0\0\0\1"), mt.piece(2, 0, "\0\50") } do
    for length = 0, #whole - 1 do t:equal(client:send(whole:sub(1, length)).reason, "malformed") end
  end
  local chat = mt.chat("hello")
  for length = 13, #chat - 1 do
    t:equal(client:send(chat:sub(1, length)).decoded.messages[1].fields.cut, true)
  end
end)

test("what the server would not read is malformed", function(t)
  local client = connect(t)
  local channel_3, nested = "OEt\3\0\2\3\1\0\0", mt.reliable("\3\0\1\1\0\50")
  for _, bytes in ipairs { channel_3, nested, mt.packet(2, "\0\4"), mt.piece(2, 2, "x") } do
    t:equal(client:send(bytes).reason, "malformed")
  end
end)

test("the first name stays", function(t)
  local client = connect(t)
  for _ = 1, 2 do t:equal(client:send(mt.init("bob")).verdict, "pass") end
  t:equal({ client:send(mt.init("alice")).reason, client.tags.name }, { "malformed", "bob" })
end)

test("chat is resent only until its number could have come round", function(t)
  local client, chat = connect(t), mt.chat("hi")
  local function is_resent() return client:send(chat).decoded.messages[1].fields.resent end
  t:equal({ is_resent(), is_resent() }, { false, true })
  for _ = 1, 64 do client:send(mt.reliable("\0\2")) end
  t:equal(is_resent(), false)
end)

test("either side's goodbye passes, and ends the session without a kick", function(t)
  local route = mt.route(t)
  local bob, carol = mt.join(route, "bob"), mt.join(route, "carol")
  t:equal(bob:send(mt.packet(2, "\0\3")).verdict, "pass")
  t:equal(carol:receive(mt.packet(1, "\0\3")).verdict, "pass")
  t:equal({ bob.closed, carol.closed }, { "client_closed", "server_closed" })
  t:equal({ bob.sent_to_client, carol.sent_to_server }, { {}, {} })
  t:equal(mt.join(route, "dave").closed, nil)
end)
