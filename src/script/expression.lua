-- Returns the function that evaluates an expression on a packet.

local expression, library, by_message, nil_if_short = ...

local methods = {}

---@param first? integer
---@param last? integer
---@return integer? ...
function methods.byte(packet, first, last)
  return library.string.byte(packet.data, first, last)
end

---@param format string
---@param position? integer
function methods.unpack(packet, format, position)
  return nil_if_short(library.pcall(library.string.unpack, format, packet.data, position))
end

local NO_MESSAGES = { { fields = {} } }

---@param outcome { holds: boolean? }
---@param verdict string
---@param reason? string
return function(outcome, packet, session, verdict, reason)
  packet.byte, packet.unpack = methods.byte, methods.unpack
  local messages = by_message and packet.decoded and packet.decoded.messages
  if not messages or #messages == 0 then messages = NO_MESSAGES end
  local failure
  for index = 1, #messages do
    local ok, result = library.pcall(expression, packet, session, messages[index], verdict, reason)
    if ok and result then
      outcome.holds = true
      return
    end
    if not ok then failure = failure or result end
  end
  if failure then error(failure, 0) end
end
