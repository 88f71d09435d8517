-- Chooses each client's server by a token. The route needs `upstream: script`, and an `allow` that
-- covers the servers.
--
-- params:
--   servers  required: a map from each token to a udp:// or tcp:// URL. A token is a key to its
--            server, so make it long and random
--
-- A WebSocket or WebTransport client gives ?token=. Any other starts its first packet with the
-- token, and may add a newline and bytes for the server. If it adds none, a UDP client's packet is
-- dropped and a TCP client's passes empty. A session that already has a server keeps it.
--
-- Closes as `token_missing` or `token_unknown`, and drops as `token`.

for name in pairs(params) do
  assert(name == "servers", "unknown param `" .. name .. "`; there is only `servers`")
end
assert(type(params.servers) == "table" and next(params.servers),
  "`servers` is required: {TOKEN: udp://HOST:PORT}")

-- Keyed by digest, so that the time a look-up takes says nothing about the tokens.
---@type table<string, string>
local servers = {}
for token, url in pairs(params.servers) do
  assert(type(token) == "string" and token:find("^[^\n]+$"), "`servers` must map tokens to URLs")
  local scheme = type(url) == "string" and url:match("^(%l+)://[^/]+:%d+$")
  assert(scheme == "udp" or scheme == "tcp", "a server must be udp://HOST:PORT or tcp://HOST:PORT")
  servers[crypto.sha256(token)] = url
end

---@param session Session
---@param token? string
local function route(session, token)
  if not token then return session:close("token_missing") end
  local url = servers[crypto.sha256(token)]
  if not url then return session:close("token_unknown") end
  session:connect_to(url)
  session.state.routed = true
end

---@param session Session
function on_connect(session)
  if session.path then route(session, session.query.token) end
end

---@param packet Packet
---@param session Session
function on_packet(packet, session)
  if session.state.routed or packet.server_port then return end
  if session.path then return route(session, session.query.token) end

  local newline = packet.data:find("\n", 1, true) or packet.len + 1
  route(session, packet.data:sub(1, newline - 1))
  packet:replace(packet.data:sub(newline + 1))
  if packet.len == 0 and session.transport == "udp" then packet:drop("token") end
end
