-- Each tag is: rtt, jitter, loss, reordered, duplicates, longest_gap.

local DATA, PING, PONG, ACK = 0, 1, 2, 3

local function connect(t)
  local route = t:route { decoder = "counted.yaml", scripts = { "report_link.lua" } }
  return route:connect { transport = "udp" }
end

local function packet(number, id, value)
  return string.char(number % 256, id) .. (value and string.char(value % 256) or "")
end

test("nothing is known before packets tell it", function(t)
  local client = connect(t)
  t:advance("1s")
  t:equal(client.tags, { client = "nil nil nil nil nil nil", server = "nil nil nil nil nil nil" })
end)

test("known loss, duplicates, reordering and delay are measured exactly, across wraps", function(t)
  local client = connect(t)
  -- The server is 10 ms away and acknowledges. The client is 80 ms away and echoes. Of each ten
  -- packets that it sends, one is lost, one comes twice and one comes late.
  for round = 0, 199 do
    local ours, theirs = round * 10, round * 2
    client:receive(packet(theirs, PING, round))
    t:advance("80ms")
    client:send(packet(ours, PONG, round))
    for _, n in ipairs { 1, 2, 2, 4, 6, 5, 7, 8, 9 } do client:send(packet(ours + n, DATA)) end
    t:advance("10ms")
    client:receive(packet(theirs + 1, ACK, ours + 9))
    if round == 100 then t:advance("2s") end
  end
  t:advance("1s")
  t:equal(client.tags, { client = "0.08 0 0.1 200 200 2.09", server = "0.01 0 0 0 0 2" })
end)

test("jitter is how much one round trip differs from the last", function(t)
  local client = connect(t)
  for round = 1, 100 do
    client:receive(packet(round, PING, round))
    t:advance(round % 2 == 0 and "40ms" or "60ms")
    client:send(packet(round, PONG, round))
  end
  t:advance("1s")
  local rtt, jitter = client.tags.client:match("^(%S+) (%S+)")
  t:equal({ math.abs(tonumber(rtt) - 0.05) < 0.001, jitter }, { true, "0.02" })
end)

test("an echo of nothing, or of a value that was sent twice, is no round trip", function(t)
  local client = connect(t)
  client:send(packet(0, PONG, 7))
  client:receive(packet(0, PING, 7))
  t:advance("500ms")
  client:receive(packet(1, PING, 7))
  client:send(packet(1, PONG, 7))
  t:advance("1s")
  t:equal(client.tags.client, "nil nil 0 0 0 0.5")
end)
