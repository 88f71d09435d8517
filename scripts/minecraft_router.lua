-- Chooses each Minecraft client's server by the host name that the player typed. The route needs
-- `decoder: minecraft`, `upstream: script`, and an `allow` that covers the servers.
--
-- params:
--   servers  required: a map from host names to tcp:// URLs. `*.example.org` matches any name below
--            that domain, unless a longer entry does
--   default  the URL for any other name, and for the ping of clients before 1.6, which has none
--
-- The server gets every byte that the client sent. The session's tag `host` is the name.
--
-- Closes as `unknown_host`, and as `no_handshake` if the client has named no host within 10 s.

for name in pairs(params) do
  assert(name == "servers" or name == "default",
    "unknown param `" .. name .. "`; there are `servers` and `default`")
end
assert(type(params.servers) == "table" and next(params.servers),
  "`servers` is required: {HOST_NAME: tcp://HOST:PORT}")

local HANDSHAKE_SECONDS = 10
local REFUSAL = json.encode { text = "There is no server at this address." }

---@param url any
---@return string
local function checked(url)
  assert(type(url) == "string" and url:find("^tcp://[^/]+:%d+$"),
    "a server must be tcp://HOST:PORT")
  return url
end

---@type table<string, string>
local by_host, default = {}, params.default and checked(params.default)
for host, url in pairs(params.servers) do
  assert(type(host) == "string", "`servers` must map host names to URLs")
  by_host[host:lower():gsub("%.$", "")] = checked(url)
end

---@param host string
---@return string?
local function server_for(host)
  -- No name is longer, so the search below is bounded.
  if #host > 253 then return default end
  if by_host[host] then return by_host[host] end
  for dot in host:gmatch("()%.") do
    local url = by_host["*" .. host:sub(dot)]
    if url then return url end
  end
  return default
end

function on_connect(session)
  session.state.seconds_left = HANDSHAKE_SECONDS
end

---@param message Message
---@param session Session
function on_message(message, _, session)
  if message.name ~= "handshake" and message.name ~= "legacy_ping" then return end
  local fields = message.fields
  local url = server_for(fields.host or "")
  session.state.seconds_left = nil
  if fields.host then session:tag("host", fields.host) end
  if url then return session:connect_to(url) end
  if fields.intent and fields.intent ~= "status" then
    session:send_to_client(string.char(#REFUSAL + 2, 0, #REFUSAL) .. REFUSAL)
  end
  session:close("unknown_host")
end

---@param session Session
function on_tick(session)
  local left = session.state.seconds_left
  if left == 1 then return session:close("no_handshake") end
  session.state.seconds_left = left and left - 1
end
