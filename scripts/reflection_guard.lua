-- Keeps a UDP server from being used to flood a forged address: until a client has proved that it
-- receives what is sent to it, it gets no more than a multiple of the bytes that it has sent.
--
-- params:
--   ratio  that multiple (default 3)
--   proof  in hex, the start of a packet that the server sends only to a client that has answered
--          its challenge, such as Quake 3's connectResponse (default: none, as for a query port)
--
-- Neither time nor traffic proves an address, since a forger can keep sending. Only returning a
-- value that went to that address does, and the server is the one that checks it. WebSocket and TCP
-- clients have proved theirs by connecting. Sessions that were open before a reload added this
-- script are left alone, because their proof has gone by. It has to see both directions, so give it
-- no `from`.
--
-- Drops as `reflection`.

for name in pairs(params) do
  assert(name == "ratio" or name == "proof",
    "unknown param `" .. name .. "`; there are `ratio` and `proof`")
end

local ratio, proof = params.ratio, params.proof
if ratio == nil then ratio = 3 end
assert(math.type(ratio) and ratio > 0, "`ratio` must be a number above 0")
if proof ~= nil then
  proof = type(proof) == "string" and crypto.from_hex((proof:gsub(" ", "")))
  assert(proof and proof ~= "", '`proof` must be bytes in hex, in quotes: "ff ff ff ff 42"')
end

---@param session Session
function on_connect(session)
  -- The bytes that the client may still be sent. Nil once there is no limit.
  if session.transport == "udp" then session.state.credit = 0 end
end

---@param packet Packet
---@param session Session
function on_packet(packet, session)
  local state = session.state
  if not state.credit then return end

  if packet.from == "client" then
    state.credit = state.credit + ratio * packet.len
  elseif proof and packet.data:sub(1, #proof) == proof then
    state.credit = nil
    session:verify()
  elseif packet.len <= state.credit then
    state.credit = state.credit - packet.len
  else
    packet:drop("reflection")
  end
end
