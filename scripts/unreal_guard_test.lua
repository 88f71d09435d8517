local function keys(decoder, with, malformed)
  local scripts = { { file = "unreal_guard.lua", with = with } }
  return { decoder = decoder, scripts = scripts, malformed = malformed }
end

-- Packs strings, and numbers given as { value, width }, from the lowest bit, and ends the packet.
local function pack(fields)
  local bytes, used = {}, 0
  local function put(value, width)
    for bit = 0, width - 1 do
      local at = used // 8 + 1
      bytes[at], used = (bytes[at] or 0) | (value >> bit & 1) << used % 8, used + 1
    end
  end
  for _, field in ipairs(fields) do
    if type(field) == "table" then put(field[1], field[2]) end
    for at = 1, type(field) == "string" and #field or 0 do put(field:byte(at), 8) end
  end
  put(1, 1)
  return string.char(table.unpack(bytes))
end

local function text(value) return string.pack("<s4", value .. "\0") end

-- A reliable bunch on the control channel of UE1 to UE3.
local function classic(sequence, data, junk)
  return pack {
    { sequence, 14 }, { 4, 3 }, { 0, 10 }, { sequence, 10 }, { 1, 3 }, { 8 * #data, 12 }, data,
    junk,
  }
end

local function line(sequence, command, junk)
  return classic(sequence, string.pack("s1", command .. "\0"), junk)
end

-- The same in UE5, whose packets end twice.
local function control(sequence, data)
  return pack {
    { 0, 6 }, { sequence << 18, 32 }, { 0, 32 }, { 0, 1 }, { 4, 3 }, { 0, 8 }, { 0, 3 },
    { sequence, 10 }, { 1, 1 }, "\255\2", { 8 * #data, 13 }, data, { 1, 1 },
  }
end

local function handshake(step, timestamp, cookie)
  local head = string.pack("<BBBBI4I2", 3, 4, step, 1, 1234, 0)
  local tail = string.pack("<d", timestamp) .. cookie:rep(20) .. ("\0"):rep(8)
  return pack { { 32, 6 }, { 0, 1 }, head, { 0, 1 }, tail }
end

local HELLO, LOGIN = "HELLO REV=0 MINVER=1 VER=400", "LOGIN RESPONSE=1 URL=cave?Name=bob"
local MODERN = {
  hello = control(1, "\0\1\0\0\0\0" .. text ""),
  challenge = control(1, "\3" .. text "x"),
  login = control(2, "\5" .. text "0" .. text "?Name=bob" .. "\3" .. text "NULL"),
  welcome = control(2, "\1" .. text "cave" .. text "mode" .. text ""),
  join = control(3, "\9"),
}

-- Gives what became of the login.
local function log_in(client)
  client:send(line(1, HELLO))
  client:receive(line(1, "CHALLENGE CHALLENGE=5"))
  return client:send(line(2, LOGIN))
end

-- Gives what became of the response.
local function shake_hands(client, cookie)
  client:send(handshake(0, 0, "\0"))
  client:receive(handshake(1, 9.5, cookie))
  local out = client:send(handshake(2, 9.5, cookie))
  if out.verdict == "pass" then client:receive(handshake(3, -1, cookie)) end
  return out
end

test("a real client may repeat itself, overtake itself, talk to Steam and change maps", function(t)
  local client = t:route(keys("unreal2", { logins_per_minute = 2 })):connect()
  for map = 1, 2 do
    local function send(sequence, command)
      for _ = 1, 3 do t:equal(client:send(line(sequence, command)).verdict, "pass") end
    end
    send(1, HELLO)
    client:receive(line(1, "STEAMENCRYPTIONKEY KEY=1"))
    send(3, "STEAMTICKET T=2")
    send(2, "STEAMCLIENTBLOB B=3")
    client:receive(line(2, "CHALLENGE CHALLENGE=" .. map))
    send(5, "LOGIN RESPONSE=" .. map .. " URL=cave")
    send(4, "NETSPEED 9000")
    client:receive(line(3, "WELCOME LEVEL=map" .. map))
    send(6, "JOIN")
  end
end)

test("a client that skips a step is closed", function(t)
  local route = t:route(keys("unreal1", nil, "pass"))
  for _, early in ipairs { line(2, LOGIN), line(2, "join"), line(2, "JOIN", { 0, 5 }) } do
    local client = route:connect()
    client:send(line(1, HELLO))
    client:send(line(3, "CHALLENGE CHALLENGE=5"))
    client:send(line(4, "WELCOME"))
    client:send(early)
    t:equal(client.closed, "out_of_order")
  end
  local client = route:connect()
  t:equal(log_in(client).verdict, "pass")
  t:equal(client:send(line(3, "JOIN")).reason, "out_of_order")
end)

test("UE3's text is held to the order, and its binary messages are not", function(t)
  local client = t:route(keys "unreal3"):connect()
  client:send(classic(1, text(HELLO)))
  t:equal(client:send(classic(2, text(LOGIN))).reason, "out_of_order")
  client = t:route(keys { name = "unreal3", control = "rising-storm-2" }):connect()
  local login = "\5" .. text "0" .. text "cave" .. "12345678"
  for sequence, data in ipairs { "\31abcd", "\0", login } do
    t:equal(client:send(classic(sequence, data)).verdict, "pass")
  end
end)

test("logins are limited for each address, with UDP apart", function(t)
  local route = t:route(keys("unreal1", { logins_per_minute = 2 }))
  for _ = 1, 2 do t:equal(log_in(route:connect { transport = "udp" }).verdict, "pass") end
  t:equal(log_in(route:connect { transport = "udp" }).reason, "login_flood")
  t:equal(log_in(route:connect { transport = "udp", ip = "192.0.2.2" }).verdict, "pass")
  t:equal(log_in(route:connect()).verdict, "pass")
  t:advance("31s")
  t:equal(log_in(route:connect { transport = "udp" }).verdict, "pass")
end)

test("a UE5 client joins, and that counts as one login", function(t)
  local route = t:route(keys("unreal5", { logins_per_minute = 1 }))
  local client = route:connect()
  t:equal(shake_hands(client, "a").verdict, "pass")
  t:equal(client:send(handshake(2, 9.5, "a")).verdict, "pass")
  client:send(MODERN.hello)
  client:receive(MODERN.challenge)
  t:equal(client:send(MODERN.login).verdict, "pass")
  client:receive(MODERN.welcome)
  t:equal(client:send(MODERN.join).verdict, "pass")
  t:equal(shake_hands(route:connect(), "b").reason, "login_flood")
end)

test("a UE5 client may return any cookie that it was sent, and no other", function(t)
  local client = t:route(keys("unreal5", { logins_per_minute = 1 })):connect()
  client:send(handshake(0, 0, "\0"))
  for _, cookie in ipairs { "a", "b" } do client:receive(handshake(1, 9.5, cookie)) end
  t:equal(client:send(handshake(2, 9.5, "c")).reason, "out_of_order")
  t:equal(client:send(handshake(2, 9.5, "a")).verdict, "pass")
end)

test("a UE5 client that skips a step is closed, but not one that has moved", function(t)
  local route = t:route(keys "unreal5")
  for _, early in ipairs { MODERN.login, MODERN.join } do
    local client = route:connect()
    shake_hands(client, "a")
    client:send(early)
    t:equal(client.closed, "out_of_order")
  end
  local moved = route:connect()
  t:equal(moved:send(MODERN.join).verdict, "pass")
  t:equal(shake_hands(moved, "a").reason, "out_of_order")
end)

test("a client is not blamed for what the proxy missed", function(t)
  local route = t:route { decoder = "unreal1" }
  local early = route:connect()
  log_in(early)
  early:receive(line(2, "WELCOME"))
  route:reload(keys("unreal1", nil, "pass"))
  t:equal(early:send(line(3, "JOIN")).verdict, "pass")

  local client = route:connect()
  log_in(client)
  client:receive("unreadable\0")
  t:equal(client:send(line(3, "JOIN")).verdict, "pass")
end)

test("wrong params are refused, and so is a route without a decoder", function(t)
  t:fails(function() t:route(keys("unreal1", { logins = 1 })) end, "unknown param `logins`")
  t:fails(function() t:route(keys("unreal1", { logins_per_minute = 0 })) end, "must be a count")
  t:fails(function() t:route(keys()) end, "give the route a `decoder`")
end)
