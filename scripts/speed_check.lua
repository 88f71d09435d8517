-- Drops moves that are faster than the game allows. It needs a schema, and its defaults fit
-- config/schemas/rpc.yaml.
--
-- params:
--   max_speed      required; in the position's units a second
--   slack_seconds  how many seconds' travel may be saved up, for packets that come in a bunch
--                  (default 2)
--   move           the client's message (default Move)
--   position       its field: a number, or a list or nested type of them (default position)
--   entity         its field that says what moves, if it has one (default entity)
--   teleport       the server's message that puts the entity elsewhere (default Grant). Without a
--                  `position`, it allows one jump to anywhere within 5 s
--
-- Every step is paid for from an allowance that grows by the proxy's clock, so many small steps
-- cost as much as one large one. A refused move costs nothing, and the next is measured from the
-- last that passed, so after a silence a player may turn up wherever it could have got to. An
-- entity's first position is believed, so list `rpc_guard` before this script. A session may move
-- up to 256 entities in any minute. The script has to see both directions, so give it no `from`.
--
-- Drops the message as `too_fast`, `bad_position` or `too_many_entities`. It is `stale_move`, and
-- no sign of cheating, if a later packet or a teleport has overtaken it.

local settings = {
  max_speed = 0, slack_seconds = 2,
  move = "Move", position = "position", entity = "entity", teleport = "Grant",
}
for name, value in pairs(params) do
  assert(settings[name], "unknown param `" .. name .. "`; there are `max_speed`, "
    .. "`slack_seconds`, `move`, `position`, `entity` and `teleport`")
  if type(settings[name]) == "string" then
    assert(type(value) == "string", "`" .. name .. "` must be a name")
  else
    assert(math.type(value) and value > 0 and value < math.huge,
      "`" .. name .. "` must be a number above 0")
  end
  settings[name] = value
end
assert(params.max_speed, "`max_speed` is required")

local MAX_ENTITIES, IDLE_SECONDS, JUMP_SECONDS = 256, 60, 5
local slack = settings.max_speed * settings.slack_seconds
-- Warns after this many client packets without a move. Nil after the first move.
local countdown = 1000 ---@type integer?

---@alias Position table<string|integer, number>

---@class Body
---@field position Position The last that passed, or that the server gave.
---@field at number
---@field allowance number The distance that was saved up by then.
---@field teleported_at number?
---@field may_jump boolean?

---Returns nil if any coordinate is not finite.
---@param message Message
---@return Position?
local function position_of(message)
  local field, position = message.fields[settings.position], {}
  for axis, value in pairs(type(field) == "table" and field or { field or false }) do
    if not math.type(value) then
      error(("`%s` has no numbers in `%s`"):format(message.name, settings.position))
    end
    if value ~= value or math.abs(value) == math.huge then return nil end
    position[axis] = value + 0.0 -- Integers would overflow.
  end
  return position
end

---@param from Position
---@param to Position
---@return number
local function distance(from, to)
  local sum = 0
  for axis, value in pairs(to) do sum = sum + (value - (from[axis] or 0)) ^ 2 end
  for axis, value in pairs(from) do sum = sum + (to[axis] and 0 or value ^ 2) end
  return math.sqrt(sum)
end

---Makes room by forgetting the entities that have been idle.
---@param state table
---@return boolean
local function has_room(state)
  if state.count < MAX_ENTITIES then return true end
  if clock.now() < (state.sweep_at or 0) then return false end
  state.sweep_at = clock.now() + 1
  for entity, body in pairs(state.bodies) do
    if clock.now() - body.at >= IDLE_SECONDS then
      state.bodies[entity], state.count = nil, state.count - 1
    end
  end
  return state.count < MAX_ENTITIES
end

---Moves the body, or returns the reason to drop the move.
---@param body Body
---@param position Position
---@return string?
local function move(body, position)
  local now = clock.now()
  local earned = body.allowance + settings.max_speed * (now - body.at)
  local left = earned - distance(body.position, position)
  if left < 0 then
    if now - (body.teleported_at or -math.huge) > JUMP_SECONDS then return "too_fast" end
    if not body.may_jump then return "stale_move" end
    left, body.teleported_at = earned, nil
  end
  body.position, body.at, body.allowance = position, now, math.min(left, slack)
end

---@param body Body
---@param message Message
local function teleport(body, message)
  local position = message.fields[settings.position] and position_of(message)
  body.teleported_at, body.may_jump = clock.now(), not position
  if position then body.position, body.at, body.allowance = position, clock.now(), slack end
end

---@param packet Packet
function on_packet(packet)
  if not countdown or packet.from == "server" then return end
  countdown = countdown - 1
  if countdown == 0 then log.warn("nothing is checked: the decoder finds no", settings.move) end
end

---@param message Message
---@param packet Packet
---@param session Session
function on_message(message, packet, session)
  local wanted = packet.from == "client" and settings.move or settings.teleport
  if message.name ~= wanted then return end
  local state, entity = session.state, message.fields[settings.entity] or "self"
  assert(type(entity) ~= "table", "`entity` must name a field that is a number or text")
  state.bodies, state.count = state.bodies or {}, state.count or 0
  local body = state.bodies[entity]
  if packet.from == "server" then
    if body and not packet.duplicate then teleport(body, message) end
    return
  end

  countdown = nil
  -- If late moves passed for free, a client could hide jumps behind old sequence numbers.
  if packet.late or packet.duplicate then return message:drop("stale_move") end
  local position = position_of(message)
  if not position then return message:drop("bad_position") end
  if body then
    local refusal = move(body, position)
    if refusal then message:drop(refusal) end
  elseif has_room(state) then
    state.bodies[entity] = { position = position, at = clock.now(), allowance = slack }
    state.count = state.count + 1
  else
    message:drop("too_many_entities")
  end
end
