local function connect(t)
  local script = { file = "minetest_chat.lua", with = { words = { "Darn" } } }
  local route = t:route { decoder = "schemas/minetest.yaml", scripts = { script } }
  return route:connect { transport = "udp" }
end

local function reliable(number, body)
  return string.pack(">I4I2BBI2", 0x4f457403, 2, 0, 3, number) .. body
end

local function chat(text) return string.pack(">I2I2", 0x32, #text) .. text:gsub(".", "\0%0") end

-- The two pieces of a line, without their Reliable.
local function pieces(text)
  local function piece(index, body) return string.pack(">BI2I2I2", 2, 7, 2, index) .. body end
  return piece(0, chat(text):sub(1, 9)), piece(1, chat(text):sub(10))
end

test("a listed word is masked, in any case, and the packet keeps its number", function(t)
  local out = connect(t):send(reliable(5, "\1" .. chat("DARN, a darned sock")))
  t:equal(out.data, reliable(5, "\1" .. chat("****, a darned sock")))
end)

test("a clean line passes as it is, whole or in pieces", function(t)
  local bob, first, second = connect(t), pieces("a long line")
  for number, body in ipairs { "\1" .. chat("hello"), first, second } do
    t:equal(bob:send(reliable(number, body)).data, reliable(number, body))
  end
end)

test("a line in pieces with a listed word is never completed, in either order", function(t)
  local first, second = pieces("darn long line")
  for _, order in ipairs { { first, second }, { second, first } } do
    local bob = connect(t)
    t:equal(bob:send(reliable(1, order[1])).verdict, "pass")
    t:equal(bob:send(reliable(2, order[2])).reason, "long_chat")
    t:equal(bob.sent_to_server, { reliable(2, "\1" .. ("\0"):rep(#order[2] - 1)) })
  end
end)

test("the last piece is refused again if it is resent, under any number or none", function(t)
  local bob, first, second = connect(t), pieces("darn long line")
  bob:send(reliable(1, first))
  local last, unreliable = reliable(2, second), reliable(0, ""):sub(1, 7) .. second
  for _, packet in ipairs { last, last, reliable(3, second), unreliable } do
    t:equal(bob:send(packet).reason, "long_chat")
  end
end)
