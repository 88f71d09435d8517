local function line(body) return ("%s*%08x"):format(body, crypto.crc32(body)) end

test("a line is a message, and JOIN names the player", function(t)
  local client = t:route { decoder = "lines.lua" }:connect()
  local out = client:send(line("7 JOIN name=Ada team=red"))
  t:equal(out.decoded, {
    protocol = "lines",
    kind = "data",
    seq = 7,
    acks = {},
    messages = { { name = "JOIN", fields = { name = "Ada", team = "red" } } },
  })
  t:equal(client.tags, { name = "Ada" })
end)

test("a damaged line is dropped", function(t)
  local client = t:route { decoder = "lines.lua" }:connect()
  local out = client:send("7 QUIT*00000000")
  t:equal(out.reason, "malformed")
  t:equal(out.error, { field = "crc", offset = 7, problem = "the checksum is wrong" })
  t:equal(client:send("7 QUIT").error.field, "crc")
  t:equal(client:send(line("65536 QUIT")).error.field, "seq")
  t:equal(client:send(line("7 SAY hello")).error.field, "arguments")
end)
