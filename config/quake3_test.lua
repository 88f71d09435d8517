local CONNECTIONLESS = "\xff\xff\xff\xff"

local function player(t, with)
  return t:route { scripts = { { file = "quake3.lua", with = with } } }:connect()
end

test("joining, playing and asking for status pass", function(t)
  local client = player(t)
  for _, command in ipairs { "getinfo", "getstatus", "getchallenge", "connect\0", "disconnect" } do
    t:equal(client:send(CONNECTIONLESS .. command).verdict, "pass")
  end
  t:equal(client:send("\1\0\0\0rcon").verdict, "pass")
  t:equal(client:send("").verdict, "pass")
end)

test("the remote console is refused, however it is spelt", function(t)
  local client = player(t)
  for _, command in ipairs { "rcon x", "RCON x", " rcon x", '"rcon" x', "/**/rcon x", "" } do
    t:equal(client:send(CONNECTIONLESS .. command), { verdict = "drop", reason = "command" })
  end
end)

test("a member of a room may answer as a server, and other clients may not", function(t)
  local room = t:route { upstream = "lan", scripts = { "quake3.lua" } }
  local host, guest = room:connect(), room:connect()
  local to = guest.room_ip .. ":7777"
  for _, answer in ipairs { "infoResponse\n", "challengeResponse 7", "connectResponse 7" } do
    t:equal(host:send(CONNECTIONLESS .. answer, to).verdict, "pass")
    t:equal(player(t):send(CONNECTIONLESS .. answer).reason, "command")
  end
  t:equal(host:send(CONNECTIONLESS .. "rcon x", to).reason, "command")
end)

test("only the client's packets are limited in size", function(t)
  t:equal(player(t):send(("x"):rep(1401)).reason, "oversize")
  local client = player(t, { max_size = 4 })
  t:equal(client:send("12345").reason, "oversize")
  t:equal(client:receive(CONNECTIONLESS .. "print").verdict, "pass")
end)
