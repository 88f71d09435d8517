-- Lets a client call only on the entities that the server has given it. It needs a schema, and its
-- defaults fit config/schemas/rpc.yaml.
--
-- params, each a name or, but for `entity`, a list of names:
--   calls   the client's messages that act on an entity (default [RunOnServer, Move])
--   grant   the server's that give this client one (default Grant)
--   revoke  the server's that take one away (default Revoke)
--   entity  the field of all those that says which (default entity)
--
-- A session owns up to 1,024 entities. One that was open before a reload added this script may own
-- any, so it is refused only what has been revoked since. A UDP client whose address changes starts
-- a new session, and needs its grants again. The script has to see both directions, so give it no
-- `from`.
--
-- Drops the message as `not_owner`. The rest of its packet passes.

local settings =
  { calls = { "RunOnServer", "Move" }, grant = "Grant", revoke = "Revoke", entity = "entity" }
for name, value in pairs(params) do
  assert(settings[name], "unknown param `" .. name .. "`; "
    .. "there are `calls`, `grant`, `revoke` and `entity`")
  settings[name] = value
end
assert(type(settings.entity) == "string", "`entity` must be a field's name")

-- For each message, the param that names it.
local roles = {} ---@type table<string, string>
for _, role in ipairs { "calls", "grant", "revoke" } do
  local names = type(settings[role]) == "table" and settings[role] or { settings[role] }
  for index = 1, math.max(#names, 1) do
    local name = names[index]
    assert(type(name) == "string", "`" .. role .. "` must be a message's name, or a list of them")
    assert(not roles[name], "`" .. name .. "` is named twice")
    roles[name] = role
  end
end

local MAX_ENTITIES = 1024
-- Warns after this many client packets without a call. Nil after the first call.
local countdown = 1000 ---@type integer?

---@param message Message
---@return integer|string
local function entity_of(message)
  local entity = message.fields[settings.entity]
  if math.type(entity) == "integer" or type(entity) == "string" then return entity end
  error(("`%s` has no whole number or text in `%s`"):format(message.name, settings.entity))
end

---Makes room by forgetting what has been revoked.
---@param state table
---@return boolean
local function has_room(state)
  if state.count < MAX_ENTITIES then return true end
  for entity, record in pairs(state.entities) do
    if not record.is_owned then state.entities[entity], state.count = nil, state.count - 1 end
  end
  return state.count < MAX_ENTITIES
end

---@param entity integer|string
---@param is_owned boolean
---@param packet Packet
---@param state table
local function set_owned(entity, is_owned, packet, state)
  local record, seq = state.entities[entity], packet.decoded.seq
  if not record then
    if not has_room(state) then return log.warn("the session owns too many entities") end
    state.count = state.count + 1
  elseif (packet.late or packet.duplicate) and record.seq then
    -- A late packet must not undo a newer one.
    local behind, modulus = record.seq - seq, packet.seq_modulus or math.maxinteger
    if behind ~= 0 and behind % modulus <= math.min(128, modulus // 2) then return end
  end
  state.entities[entity] = { is_owned = is_owned, seq = seq }
end

---@param session Session
function on_connect(session)
  session.state.seen_from_start = true
end

---@param packet Packet
function on_packet(packet)
  if not countdown or packet.from == "server" then return end
  countdown = countdown - 1
  if countdown == 0 then log.warn("nothing is checked: the decoder finds none of `calls`") end
end

---@param message Message
---@param packet Packet
---@param session Session
function on_message(message, packet, session)
  local role, state = roles[message.name], session.state
  if not role or (role == "calls") ~= (packet.from == "client") then return end
  state.entities, state.count = state.entities or {}, state.count or 0
  if role ~= "calls" then return set_owned(entity_of(message), role == "grant", packet, state) end

  countdown = nil
  local record = state.entities[entity_of(message)] or { is_owned = not state.seen_from_start }
  if not record.is_owned then message:drop("not_owner") end
end
