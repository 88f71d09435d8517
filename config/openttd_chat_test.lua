local function connect(t)
  local script = { file = "openttd_chat.lua", with = { words = { "Darn" } } }
  local route = t:route {
    listen = "tcp://0.0.0.0:3979",
    upstream = "tcp://192.0.2.100:3979",
    framing = { length = "u16le", adjust = -2 },
    decoder = "schemas/openttd.yaml",
    scripts = { script },
  }
  return route:connect()
end

-- A private message to client 7, without the packet's length.
local function chat(text) return string.pack("<BBBI4zi8", 29, 5, 2, 7, text, 0) end

test("a listed word is masked, in any case, and the other fields stay", function(t)
  t:equal(connect(t):send(chat("DARN, a darned café")).data, chat("****, a darned café"))
end)

test("a clean line passes as it is", function(t)
  t:equal(connect(t):send(chat("hello")).data, chat("hello"))
end)

test("a line that the filter cannot read does not reach the server", function(t)
  t:equal(connect(t):send(chat("darn") .. "\0").reason, "malformed")
end)
