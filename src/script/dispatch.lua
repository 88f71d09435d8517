-- Connects Rust to one script. It holds the script's `packet`, `message` and `session` objects, and
-- calls its hooks.
--
-- The objects are empty tables, so that every assignment is caught. Their metatable's `__index` is
-- the table of their fields during a call, which costs no call into Rust, and an error in others.
--
-- The budget's hook makes each instruction expensive. So the call of `on_packet` and the usual ways
-- to read a packet are in sys/lua.rs, and the code that runs for every message checks little.

---@class Host
---@field globals table the script's
---@field hooks table<string, function>
---@field record_error fun(thrown: any) fails the call
---@field nil_if_short fun(ok: boolean, ...: any): ...
---@field compile fun(module: string): function
---@field check_loading fun() fails unless the script is loading
---@field packet_readers fun(packet: table, meta: table, fields: table, ...: function): function ...
---@field string_meta table
---@field packet table the fields of `packet`; Rust supplies the actions and what is seldom read
---@field message table the same for `message`
---@field session_meta table does the same for the fields of each `session`
local host, library = ...
local hooks, record_error = host.hooks, host.record_error
local string_meta, fields = host.string_meta, host.packet
local own_string = host.globals.string
local xpcall, byte = xpcall, string.byte
local create, resume, status = coroutine.create, coroutine.resume, coroutine.status

-- The packet: one object, filled in again for each call.

local function stale_packet()
  error("this packet was kept from another call; keep packet.data instead")
end

local packet_meta = { __metatable = "packet", __index = fields }
local packet = setmetatable({}, packet_meta)

function packet_meta.__newindex()
  error("a packet's fields cannot be assigned; packet:replace(bytes) changes its data")
end

---@param first? integer
---@param last? integer
---@return integer? ...
local function byte_checked(self, first, last)
  if self ~= packet then error("write packet:byte(...), with a colon") end
  if last == nil then return (byte(self.data, first)) end
  if string.sub(self.data, first or 1, last) == "" then return nil end
  return library.string.byte(self.data, first, last)
end

---@param format string
local function check_format(format)
  if type(format) ~= "string" then error("the format must be a string, not " .. type(format)) end
  -- `packsize` reads the whole format, where `unpack` stops at the end of the data. It knows no
  -- strings of varying length, so those become options with the same syntax.
  local fixed = string.gsub(format, "[sz]", { s = "I", z = "x" })
  local ok, size = library.pcall(library.string.packsize, fixed)
  if not ok then error("bad format for packet:unpack: " .. string.match(size, ": (.*)")) end
end

---@param format string
---@param position? integer
local function unpack_checked(self, format, position)
  if self ~= packet then error("write packet:unpack(...), with a colon") end
  local data = self.data
  check_format(format)
  position = math.tointeger(position or 1) or error("the position must be an integer")
  if position < -#data then return nil end
  return host.nil_if_short(library.pcall(library.string.unpack, format, data, position))
end

local lazy = getmetatable(fields)
fields.unpack, fields.byte, lazy.__index =
  host.packet_readers(packet, packet_meta, fields, unpack_checked, byte_checked, lazy.__index)

-- The message: likewise one object.

local function stale_message()
  error("this message was kept from another call; keep message.fields instead")
end

local message_fields = host.message
local message_meta = { __metatable = "message", __index = stale_message }
local message = setmetatable({}, message_meta)

function message_meta.__newindex()
  error("a message's fields cannot be assigned; message:set(field, value) changes one")
end

-- Sessions. Each is held by its metatable, which also has the object at [1] and its fields at [2].

---@type table<integer, table>
local sessions = {}
local dispatch = { sessions = sessions }

local function stale_session()
  error("this session was kept from another call; keep its id or its state instead")
end

local function assign_to_session()
  error("a session's fields cannot be assigned; keep your own values in session.state")
end

---@param key integer
function dispatch.open(key)
  local meta = {
    {},
    setmetatable({ state = {} }, host.session_meta),
    __metatable = "session",
    __index = stale_session,
    __newindex = assign_to_session,
  }
  setmetatable(meta[1], meta)
  sessions[key] = meta
end

-- Modules. They run from here, so that an error in one is seen where it is thrown.

---@type table<string, any>
local modules, UNFINISHED = {}, {}

---@param name string
---@return any
function host.globals.require(name)
  host.check_loading()
  if modules[name] == UNFINISHED then
    error("cannot require `" .. name .. "`: it has not finished loading; "
      .. "look for modules that require each other, or for an error that was caught")
  end
  if modules[name] == nil then
    local chunk = host.compile(name)
    modules[name] = UNFINISHED
    local value = chunk(name)
    modules[name] = value == nil or value
  end
  return modules[name]
end

-- Hooks.

---@param value any what the hook returned
local function refuse_value(value)
  record_error("the hook returned a " .. type(value) .. " value, which decides nothing; "
    .. "call packet:drop(reason) or session:close(reason), and return no value")
end

---@param ok boolean
---@param value any what the hook threw or returned
local function fail(ok, value)
  if ok then return refuse_value(value) end
  record_error(value) -- Lua calls no handler when it is out of memory.
end

---@param chunk function
function dispatch.load(chunk)
  string_meta.__index = own_string
  local ok, thrown = xpcall(chunk, record_error)
  if not ok then fail(ok, thrown) end
end

-- Also called from Rust after a failure, since a call out of budget may stop anywhere.
---@param key integer
function dispatch.leave(key)
  sessions[key].__index, packet_meta.__index = stale_session, fields
  message_meta.__index = stale_message
end

---@param hook function
---@param key integer
local function call_for_session(hook, key, ...)
  local meta = sessions[key]
  meta.__index, packet_meta.__index, string_meta.__index = meta[2], stale_packet, own_string
  local ok, first, second = xpcall(hook, record_error, meta[1], ...)
  dispatch.leave(key)
  if not ok or first ~= nil or second ~= nil then fail(ok, first) end
end

function dispatch.on_tick(key) call_for_session(hooks.on_tick, key) end
function dispatch.on_resume(key) call_for_session(hooks.on_resume, key) end
function dispatch.on_warn(key, reason) call_for_session(hooks.on_warn, key, reason) end
function dispatch.on_kick(key, reason) call_for_session(hooks.on_kick, key, reason) end
function dispatch.on_close(key, reason) call_for_session(hooks.on_close, key, reason) end

-- `on_connect` runs as a coroutine, which `http.request` suspends. Other sessions' hooks run in the
-- meantime, so the session's object is valid only while the coroutine is running.
---@param key integer
---@param thread thread
local function continue_connect(key, thread, ...)
  local meta = sessions[key]
  meta.__index, packet_meta.__index, string_meta.__index = meta[2], stale_packet, own_string
  local resumed, ok, first, second = resume(thread, ...)
  dispatch.leave(key)
  meta.waiting = status(thread) == "suspended" and thread or nil
  if not resumed then return fail(false, ok) end
  if not meta.waiting and (not ok or first ~= nil or second ~= nil) then fail(ok, first) end
end

---@param key integer
function dispatch.on_connect(key)
  continue_connect(key, create(xpcall), hooks.on_connect, record_error, sessions[key][1])
end

---@param key integer
function dispatch.on_response(key, ...) continue_connect(key, sessions[key].waiting, ...) end

dispatch.results = {}

function dispatch.on_command(...)
  packet_meta.__index, string_meta.__index = stale_packet, own_string
  local ok, first, second = xpcall(hooks.on_command, record_error, ...)
  if not ok then return fail(ok, first) end
  dispatch.results[1], dispatch.results[2] = first, second
end

function dispatch.on_timer()
  packet_meta.__index, string_meta.__index = stale_packet, own_string
  local ok, value = xpcall(hooks.on_timer, record_error)
  if not ok or value ~= nil then return fail(ok, value) end
end

-- What sys/lua.rs needs to do as `call_for_session` does, once it has filled in the packet.
function dispatch.on_packet_parts()
  return {
    hook = hooks.on_packet, record_error = record_error, refuse = refuse_value,
    packet = packet, fields = fields,
    sessions = sessions, stale_session = stale_session,
    string_meta = string_meta, own_string = own_string,
  }
end

---@param key integer
---@param name string
---@param from "client"|"server"
---@param data? string unless the last call has left it in `packet`
function dispatch.on_message(key, name, from, data)
  local meta = sessions[key]
  if data then fields.from, fields.len, fields.data = from, #data, data end
  message_fields.name = name
  message_fields.fields = nil
  message_meta.__index = message_fields
  meta.__index = meta[2]
  string_meta.__index = own_string
  local ok, first, second = xpcall(hooks.on_message, record_error, message, packet, meta[1])
  meta.__index = stale_session
  message_meta.__index = stale_message
  if not ok or first ~= nil or second ~= nil then fail(ok, first) end
end

return dispatch
