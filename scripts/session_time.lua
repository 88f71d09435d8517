-- Drops messages whose timestamp is ahead of the proxy's clock, as a sped-up client's are. It needs
-- a schema, and its defaults fit config/schemas/rpc.yaml.
--
-- params:
--   field              the timestamp, in the header or in any of a client's messages (default time)
--   ticks_per_second   its unit (default 1000)
--   tolerance_seconds  how far ahead it may be (default 2)
--   since              what it counts from: `any` moment (the default), `connect`, or `unix`
--   wraps_at           where it starts again from 0, such as 65536 (default: never)
--
-- With `any`, the session's first timestamp sets the client's clock, so the tolerance has to cover
-- that packet's delay. The same goes for a session that was open before a reload added this script.
-- `connect` does not suit UDP clients whose address may change, since they then get a new session.
-- A client's clock may gain 0.1%. Timestamps that are behind pass, as a late packet's must; those
-- that are negative or not finite do not.
--
-- Drops the message, or for the header the packet, as `future_time`.

local settings = {
  field = "time", ticks_per_second = 1000, tolerance_seconds = 2, since = "any", wraps_at = 0,
}
for name, value in pairs(params) do
  assert(settings[name], "unknown param `" .. name .. "`; "
    .. "there are `field`, `ticks_per_second`, `tolerance_seconds`, `since` and `wraps_at`")
  if name == "field" then
    assert(type(value) == "string", "`field` must be a name")
  elseif name == "since" then
    assert(value == "any" or value == "connect" or value == "unix",
      "`since` must be `any`, `connect` or `unix`")
  else
    assert(math.type(value) and value > 0 and value < math.huge,
      "`" .. name .. "` must be a number above 0")
  end
  settings[name] = value
end

local GAIN = 1.001
local period = params.wraps_at and settings.wraps_at / settings.ticks_per_second
assert(not period or period > 2 * settings.tolerance_seconds,
  "`wraps_at` must be more than twice the tolerance")
-- Warns after this many client packets without a timestamp. Nil once a packet has had one.
local countdown = 1000 ---@type integer?

---@param ticks any
---@param state table
---@return boolean
local function is_ahead(ticks, state)
  if ticks == nil then return false end
  if not math.type(ticks) then error("`" .. settings.field .. "` is not a number") end
  countdown = nil
  -- A 64-bit field with its highest bit set is a negative integer.
  if ticks ~= ticks or ticks < 0 or ticks == math.huge then return true end

  local seconds = ticks / settings.ticks_per_second
  if not state.at then state.at, state.seconds = clock.now(), seconds end
  local due = settings.since == "unix" and clock.unix()
    or state.seconds + GAIN * (clock.now() - state.at)
  local lead = seconds - due
  if period then lead = (lead + period / 2) % period - period / 2 end
  return lead > settings.tolerance_seconds
end

---@param session Session
function on_connect(session)
  -- The client's clock reading, and the proxy's time at that reading.
  if settings.since == "connect" then session.state.seconds, session.state.at = 0, clock.now() end
end

---@param packet Packet
---@param session Session
function on_packet(packet, session)
  if packet.from == "server" then return end
  local header = packet.decoded or {}
  if is_ahead(header[settings.field], session.state) then packet:drop("future_time") end
  countdown = countdown and countdown - 1
  if countdown == 0 then log.warn("nothing is checked: the decoder finds no", settings.field) end
end

---@param message Message
---@param packet Packet
---@param session Session
function on_message(message, packet, session)
  if packet.from == "client" and is_ahead(message.fields[settings.field], session.state) then
    message:drop("future_time")
  end
end
