-- Limits what clients send, and bans those who keep sending too much.
--
-- params, of which the rates and `ban_after` may be `off`:
--   packets_per_second         from one session (default 250)
--   bytes_per_second           from one session (default off)
--   packets_per_second_per_ip  from one address, or one IPv6 /64 (default off)
--   bytes_per_second_per_ip    likewise (default off)
--   burst_seconds              how many seconds' worth may come at once (default 2); a packet
--                              with more bytes than that never passes
--   ban_after                  the strikes that get an address banned (default 10)
--   ban_seconds                how long for (default 300)
--   scope                      `fleet` counts the per-IP rates and the strikes over all proxies
--                              on one Redis (default `process`)
--
-- A session that is over its own limit earns its address a strike each second, and one strike is
-- forgiven each minute. Behind a front end that is not in `trusted_proxies`, all players have one
-- address: leave the per-IP rates off.
--
-- Drops as `rate_limit` or `ip_rate_limit`, and bans as `flood`.

local settings = {
  packets_per_second = 250,
  bytes_per_second = "off",
  packets_per_second_per_ip = "off",
  bytes_per_second_per_ip = "off",
  burst_seconds = 2,
  ban_after = 10,
  ban_seconds = 300,
  scope = "process",
}
for name, value in pairs(params) do
  assert(settings[name], "unknown param `" .. name .. "`; there are `packets_per_second` and "
    .. "`bytes_per_second`, each also with `_per_ip`, `burst_seconds`, `ban_after`, `ban_seconds` "
    .. "and `scope`")
  local is_off = value == "off" and not name:find("_seconds$")
  local is_count = math.type(value) == "integer" and value >= 1 and value <= 1e8
  if name == "scope" then
    assert(value == "process" or value == "fleet", "`scope` must be `process` or `fleet`")
  else
    assert(is_off or is_count, "`" .. name .. "` must be a whole number from 1 to 100000000")
  end
  settings[name] = value
end

---Returns a function that takes `amount` from a key's allowance, and says whether it could.
---@param name string
---@param scope? "process"|"fleet"
---@return fun(key: string|integer, amount: integer): boolean
local function allowance(name, scope)
  local rate = settings[name]
  if rate == "off" then return function() return true end end
  local burst = rate * settings.burst_seconds
  local limiter =
    limit.new { name = "rate_limit." .. name, rate = rate, burst = burst, scope = scope }
  return function(key, amount) return limiter:take(key, amount) end
end

local packets, bytes = allowance("packets_per_second"), allowance("bytes_per_second")
local ip_packets = allowance("packets_per_second_per_ip", settings.scope)
local ip_bytes = allowance("bytes_per_second_per_ip", settings.scope)

-- A strike costs two tokens, so that the last one finds too few even when it is also the first.
local strikes = settings.ban_after ~= "off" and limit.new {
  name = "rate_limit.strikes",
  rate = 2 / 60,
  burst = 2 * settings.ban_after - 1,
  scope = settings.scope,
}

---UDP is counted separately, so that forged datagrams cannot use a WebSocket player's allowance.
---@param session Session
---@return string
local function address(session)
  local state = session.state
  state.address = state.address
    or (session.transport == "udp" and "udp " or "") .. net.key(session.ip)
  return state.address
end

---@param session Session
function on_resume(session)
  session.state.address = nil
end

---@param session Session
local function strike(session)
  local state, now = session.state, clock.now()
  if not strikes or (state.struck and now - state.struck < 1) then return end
  state.struck = now
  if not strikes:take(address(session), 2) then session:ban(settings.ban_seconds, "flood") end
end

---@param packet Packet
---@param session Session
function on_packet(packet, session)
  if packet.from == "server" then return end
  if not (packets(session.id, 1) and bytes(session.id, packet.len)) then
    strike(session)
    return packet:drop("rate_limit")
  end
  -- This earns no strike, because another player at the same address may be the cause.
  local key = address(session)
  if not (ip_packets(key, 1) and ip_bytes(key, packet.len)) then packet:drop("ip_rate_limit") end
end
