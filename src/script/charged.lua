-- The library functions that can do any amount of work in one instruction, charged by its size.
--
-- Work that a few small arguments can make huge is paid for first. Work that is bounded by a value
-- which already exists is paid for afterwards, when its size is known. Bad arguments cost nothing,
-- and are left to the stock function to refuse.

local host, library = ...
local charge, BYTES_PER_STEP = host.charge, host.bytes_per_step
local string, table, utf8, select, type, tonumber = string, table, utf8, select, type, tonumber
local strings, tables = library.string, library.table

-- Less than this is covered by the instructions of the wrapper, and not worth a call into Rust.
local FREE_STEPS = 16

---@param steps number
local function pay(steps)
  if steps > FREE_STEPS then charge(steps) end
end

---@return number steps to read `value` once, if it is a string
local function size(value)
  return type(value) == "string" and #value / BYTES_PER_STEP or 0
end

---@return number # a float, so that sums and products do not wrap around
local function amount(value)
  return (tonumber(value) or 0) + 0.0
end

---@param text string
local function paid_text(text)
  pay(#text / BYTES_PER_STEP)
  return text
end

local function paid_count(...)
  pay(select("#", ...))
  return ...
end

local function paid_values(...)
  local values, steps = { ... }, 0
  for i = 1, select("#", ...) do steps = steps + size(values[i]) end
  pay(steps)
  return ...
end

function library.tonumber(...)
  pay(size((...)))
  return tonumber(...)
end

-- Strings

strings.find, strings.match = host.find, host.match

function strings.gmatch(text, pattern, start)
  local last_end
  local function advance(match_end, ...)
    if not match_end then return end
    last_end = match_end
    return ...
  end
  return function() return advance(host.next_match(text, pattern, start, last_end)) end
end

---@param replacement string|number|table|function
function strings.gsub(text, pattern, replacement, most)
  if type(replacement) == "table" then
    local lookup = replacement
    replacement = function(key) return lookup[key] end
  end
  -- What a replacing function throws comes back as a value, so that it is thrown on unchanged.
  local result, count_or_thrown = host.gsub(text, pattern, replacement, most)
  if not result then error(count_or_thrown, 0) end
  return result, count_or_thrown
end

function strings.rep(text, count, separator)
  pay(amount(count) * (1 / BYTES_PER_STEP + size(text) + size(separator)))
  return string.rep(text, count, separator)
end

function strings.byte(...) return paid_count(string.byte(...)) end
function strings.sub(...) return paid_text(string.sub(...)) end
function strings.lower(...) return paid_text(string.lower(...)) end
function strings.upper(...) return paid_text(string.upper(...)) end
function strings.reverse(...) return paid_text(string.reverse(...)) end
function strings.format(...) return paid_text(string.format(paid_values(...))) end

---@param format string
local function pay_format(format)
  if type(format) == "string" then pay(#format) end
end

function strings.packsize(format)
  pay_format(format)
  return string.packsize(format)
end

function strings.pack(format, ...)
  pay_format(format)
  if type(format) == "string" then
    for width in string.gmatch(format, "c(%d+)") do pay(amount(width) / BYTES_PER_STEP) end
  end
  return string.pack(format, paid_values(...))
end

function strings.unpack(format, ...)
  pay_format(format)
  return paid_values(string.unpack(format, ...))
end

-- UTF-8

function library.utf8.codepoint(...) return paid_count(utf8.codepoint(...)) end

function library.utf8.len(text, ...)
  pay(size(text))
  return utf8.len(text, ...)
end

function library.utf8.offset(text, count, ...)
  pay(math.min(size(text), math.abs(amount(count))))
  return utf8.offset(text, count, ...)
end

-- Tables. A `__len` can claim any length, and another when asked again, so C is never left to ask.

---@param name string
---@return integer
local function length(list, name)
  if type(list) == "table" then return #list end
  error("bad argument #1 to '" .. name .. "' (table expected, got " .. type(list) .. ")")
end

---@param last integer
---@param name string
---@return integer
local function within(position, last, name)
  position = math.tointeger(position)
  if position and position >= 1 and position <= last then return position end
  error("bad argument #2 to '" .. name .. "' (position out of bounds)")
end

function tables.move(source, first, last, ...)
  pay(amount(last) - amount(first))
  return table.move(source, first, last, ...)
end

function tables.insert(list, ...)
  local last, count = length(list, "insert"), select("#", ...)
  if count == 1 then
    list[last + 1] = ...
    return
  end
  if count ~= 2 then error("wrong number of arguments to 'insert'") end
  local position, value = ...
  position = within(position, last + 1, "insert")
  tables.move(list, position, last, position + 1)
  list[position] = value
end

function tables.remove(list, position)
  local last = length(list, "remove")
  position = (position == nil or position == last) and last or within(position, last + 1, "remove")
  local value = list[position]
  if position < last then tables.move(list, position + 1, last, position) end
  list[position < last and last or position] = nil
  return value
end

function tables.concat(list, separator, first, last)
  first, last = first or 1, last or length(list, "concat")
  local steps, between = 0, size(separator)
  for i = math.tointeger(first) or 1, math.tointeger(last) or 0 do
    local item = list[i]
    if item == nil then break end
    steps = steps + between + (type(item) == "string" and #item / BYTES_PER_STEP or 1)
  end
  pay(steps)
  return table.concat(list, separator, first, last)
end

function tables.unpack(...) return paid_count(table.unpack(...)) end

local function ascending(a, b) return a < b end

-- Every comparison goes through a Lua function, whose instructions are counted.
function tables.sort(list, before)
  if before == nil then return table.sort(list, ascending) end
  return table.sort(list, function(a, b) return before(a, b) end)
end
