-- For the tests: the packets of a Minetest client and server, and a route like tollbridge.yaml's.

local testing = {}

local number = 0

-- A packet with this peer id, on channel 0.
function testing.packet(peer, body) return string.pack(">I4I2B", 0x4f457403, peer, 0) .. body end

-- A reliable packet of the client's, with the next number.
function testing.reliable(body)
  number = number + 1
  return testing.packet(2, string.pack(">BI2", 3, number) .. body)
end

function testing.init(name) return testing.packet(0, string.pack(">BI2xxxxxxxs2", 1, 2, name)) end

-- The command that says some ASCII text.
function testing.chat_command(text)
  return string.pack(">I2I2", 0x32, #text) .. text:gsub(".", "\0%0")
end

function testing.chat(text) return testing.reliable("\1" .. testing.chat_command(text)) end

function testing.piece(count, index, bytes)
  return testing.reliable(string.pack(">BI2I2I2", 2, 7, count, index) .. bytes)
end

-- A client that has given a name, and no password.
function testing.claim(route, name, ip)
  local client = route:connect { transport = "udp", ip = ip }
  client:send(testing.packet(0, "\3\255\220\1\0\0"))
  client:receive(testing.packet(1, "\3\255\220\0\1\0\2"))
  client:send(testing.init(name))
  return client
end

-- A client that the server has accepted, if the proxy let it get that far.
function testing.join(route, name, ip)
  local client = testing.claim(route, name, ip)
  client:receive(testing.packet(1, "\3\255\221\1\0\3"))
  client:send(testing.reliable("\1\0\17"))
  return client
end

-- The text that the client was shown as it was kicked, or nil.
function testing.goodbye(client)
  local last = client.sent_to_client[#client.sent_to_client] or ""
  if last:sub(1, 11) == testing.packet(1, "\1\0\10\10") then return ((">s2"):unpack(last, 12)) end
end

function testing.route(t)
  for _, list in ipairs { "banned", "staff", "vips" } do t:list(list, {}) end
  return t:route {
    decoder = "minetest.lua",
    scripts = {
      {
        file = "login.lua",
        messages = { "set_peer_id", "auth_accept", "init", "init2", "chat", "ping", "command" },
      },
      { file = "banned_names.lua", messages = { "init" } },
      { file = "builtin:maintenance", with = { list = "staff" }, messages = { "init" } },
      { file = "builtin:reserved_slots", with = { slots = 2 }, messages = { "init2" } },
      { file = "chat_flood.lua", messages = { "chat" } },
      "builtin:strikes",
      { file = "adapter.lua", messages = { "set_peer_id" } },
    },
  }
end

return testing
