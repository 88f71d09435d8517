--!df flags=allow-undeclared-keys
-- Runs inside Redis, where each call is atomic. All conflicts between proxies are resolved here.
-- `docs/reference/redis.md` describes the keys.
--
-- The feed decides which records a call reads, so the caller cannot list them. It declares the
-- head, whose name gives the prefix of the others. The first line lets Dragonfly accept that.
-- Dragonfly has Lua 5.4 and does not round floats in a reply, so replies hold only integers.
-- luacheck: read globals redis ARGV KEYS

local HEAD = KEYS[1]
local PREFIX = HEAD:sub(1, -#"head" - 1)
local FEED = PREFIX .. "feed"
local FEED_LENGTH, PAGE = 100000, 512
local LONGEST_NAME, LONGEST_RECORD = 260, 1100
local NEVER, DAY, NONE = 9e15, 86400000, "-"
local TABLES = { ban = true, key = true, ticket = true }
-- A claim can arrive after its ticket has expired, if it was slow or its proxy's clock is behind.
local TICKET_GRACE = 60000

-- The caller's Unix time in milliseconds. Expiry uses it, so Redis' own clock may be wrong.
local now = tonumber(ARGV[2])

-- How many values this call has skipped because no proxy wrote them.
local skipped = 0

local function whole(number) return string.format("%.0f", number) end

local function table_of(name)
  local kind = name:match("^(%l+):")
  return #name <= LONGEST_NAME and TABLES[kind] and kind
end

-- Runs a command that bad stored data can make fail, and returns an error that has one of `words`.
-- Any other error, such as an ACL's refusal, is raised so as not to look like a missing record.
local function try(words, ...)
  local reply = redis.pcall(...)
  if type(reply) ~= "table" or not reply.err then return reply end
  for _, word in ipairs(words) do
    if reply.err:find(word, 1, true) then return reply end
  end
  error(reply)
end

local function has_failed(reply) return type(reply) == "table" and reply.err ~= nil end

-- Runs a command on a key that only proxies should write. If something else has left the key in a
-- state that makes the command fail, the key is started afresh.
local function force(words, command, key, ...)
  local reply = try(words, command, key, ...)
  if not has_failed(reply) then return reply end
  skipped = skipped + 1
  redis.call("DEL", key)
  return redis.call(command, key, ...)
end

-- A value that is not a string counts as missing, and is overwritten.
local function text_of(name)
  local text = try({ "WRONGTYPE" }, "GETRANGE", PREFIX .. name, 0, LONGEST_RECORD)
  if has_failed(text) then skipped = skipped + 1 end
  return type(text) == "string" and text or ""
end

local function parse(text)
  local stamp, lifted, ends, kept, value = text:match("^(%d+) (%d+) (%d+) (%d+) (.+)$")
  stamp, lifted = tonumber(stamp or 0), tonumber(lifted or 0)
  ends, kept = tonumber(ends or 0), tonumber(kept or 0)
  if math.max(stamp, lifted, ends, kept) > NEVER then return parse("") end
  return { stamp = stamp, lifted = lifted, ends = ends, kept = kept, value = value or NONE }
end

local function is_live(record) return record.value ~= NONE and record.ends > now end

-- Each verb returns the record that replaces `old`, or nil to keep it.
local verbs = {}

local function merge_bans(old, new)
  local lifted = math.max(old.lifted, new.lifted)
  local best = { stamp = lifted, ends = 0, value = NONE }
  for _, ban in ipairs { old, new } do
    if is_live(ban) and ban.stamp > lifted and ban.ends > best.ends then best = ban end
  end
  best.lifted, best.kept = lifted, math.max(old.kept, new.kept)
  return best
end

function verbs.put(old, text, name)
  local new = parse(text)
  if table_of(name) == "ban" then return merge_bans(old, new) end
  if new.stamp <= old.stamp then return end
  -- Keeps the record for as long as a proxy that missed it could restore the old one.
  new.kept = math.max(new.kept, math.min(old.kept, now + DAY))
  return new
end

function verbs.add(old, argument, _, proxy)
  local amount, ends = argument:match("^(%S+) (%d+)$")
  ends = tonumber(ends)
  if ends <= now then return end
  if not is_live(old) then old.value, old.ends, old.kept = "i0", ends, math.max(old.kept, ends) end
  if old.value:sub(1, 1) ~= "i" then return end
  -- Lua's numbers have 53 bits, and Redis' have 64.
  redis.call("HSET", proxy, "sum", old.value:sub(2))
  local sum = try({ "integer", "overflow" }, "HINCRBY", proxy, "sum", amount)
  if type(sum) ~= "number" then return end
  old.value, old.stamp = "i" .. redis.call("HGET", proxy, "sum"), old.stamp + 1
  return old
end

local function redis_micros()
  local time = redis.call("TIME")
  return time[1] * 1000000 + time[2]
end

function verbs.claim(old, argument)
  local deadline, text = argument:match("^(%d+) (.+)$")
  -- A claim that a stalled Redis delayed past its deadline has no client waiting for it.
  if is_live(old) or redis_micros() > tonumber(deadline) then return end
  local new = parse(text)
  new.stamp = math.max(new.stamp, old.stamp + 1)
  return new
end

function verbs.refund(old, claim)
  if old.value ~= claim then return end
  old.value, old.stamp = NONE, old.stamp + 1
  return old
end

local function change(verb, name, argument, proxy)
  local before = text_of(name)
  local new = verbs[verb](parse(before), argument, name, proxy)
  if not new or new.kept <= now then return end
  local text = string.format("%.0f %.0f %.0f %.0f ", new.stamp, new.lifted, new.ends, new.kept)
    .. new.value
  if text == before then return end
  if new.kept == NEVER and table_of(name) == "key" then
    redis.call("SET", PREFIX .. name, text)
  else
    local grace = table_of(name) == "ticket" and TICKET_GRACE or 0
    redis.call("SET", PREFIX .. name, text, "PX", whole(new.kept - now + grace))
  end
  local id = whole(redis.call("HINCRBY", HEAD, "serial", 1)) .. "-0"
  -- A stream refuses every id below its highest. A proxy that had not read all of the old feed
  -- finds a gap in the new one, and compares everything.
  local refusals = { "WRONGTYPE", "smaller", "exhausted" }
  force(refusals, "XADD", FEED, "MAXLEN", "~", FEED_LENGTH, id, "name", name)
end

-- A bucket is stored as the time at which it will be full again. Returns the time until then.
local function spend(name, argument, micros)
  local cost, age = argument:match("^(%d+) (%d+)$")
  local full_at = tonumber(text_of(name):match("^%d+$") or 0)
  if full_at > NEVER then full_at = 0 end
  if cost ~= "0" then
    full_at = math.max(full_at, micros - age) + cost
    local life = math.max(full_at - micros, 0) / 1000 + 1000
    redis.call("SET", PREFIX .. name, whole(full_at), "PX", whole(life))
  end
  return math.max(full_at - micros, 0)
end

local function records_of(names)
  local records = {}
  for name in pairs(names) do
    if table_of(name) then records[#records + 1] = { name, text_of(name) } end
  end
  return records
end

local function head()
  local fields = try({ "WRONGTYPE" }, "HMGET", HEAD, "epoch", "serial")
  local epoch, serial = fields[1], fields[2]
  if not epoch or #epoch > LONGEST_NAME or not serial or #serial > 15 then return end
  return epoch, (serial == "0" or serial:find("^[1-9]%d*$")) and tonumber(serial)
end

-- Adds a page of the feed to `names`. Returns the new cursor, or nil if entries are missing.
local function read_feed(cursor, serial, names)
  local first, last = whole(cursor + 1) .. "-0", whole(serial) .. "-0"
  local entries = try({ "WRONGTYPE" }, "XRANGE", FEED, first, last, "COUNT", PAGE)
  if not entries[1] or entries[1][1] ~= first then return end
  for _, entry in ipairs(entries) do
    local id, field, name = entry[1], entry[2][1], entry[2][2]
    local is_numbered = id:sub(-2) == "-0"
    if is_numbered then
      cursor = cursor + 1
      if id ~= whole(cursor) .. "-0" then return end
    end
    if is_numbered and field == "name" and table_of(name) then
      names[name] = true
    else
      skipped = skipped + 1
    end
  end
  return cursor
end

local calls = {}

-- Fails in a cluster unless the prefix has a hash tag. These two keys never exist, and their names
-- hash to different slots.
function calls.probe() return redis.call("DEL", PREFIX .. "probe:1", PREFIX .. "probe:2") end

-- An epoch lasts until Redis loses its data.
function calls.join()
  local epoch, serial = head()
  if not (epoch and serial) then
    epoch, serial = ARGV[3], 0
    redis.call("DEL", HEAD, FEED)
    redis.call("HSET", HEAD, "epoch", epoch, "serial", serial)
    redis.call("PEXPIRE", HEAD, DAY)
  end
  return { epoch, serial }
end

function calls.scan()
  local found, names = redis.call("SCAN", ARGV[3], "MATCH", PREFIX .. "*", "COUNT", PAGE), {}
  for _, key in ipairs(found[2]) do names[key:sub(#PREFIX + 1)] = true end
  local records = records_of(names)
  return { found[1], records, skipped }
end

-- Returns false and changes nothing if the feed no longer has entries that the caller missed.
function calls.round()
  local proxy, batch, cursor = PREFIX .. "proxy:" .. ARGV[4], tonumber(ARGV[5]), tonumber(ARGV[6])
  local epoch, serial = head()
  if epoch ~= ARGV[3] or not serial or (cursor or 0) > serial then return false end
  if redis.call("PTTL", HEAD) < DAY / 2 then redis.call("PEXPIRE", HEAD, DAY) end

  local names, debts, micros = {}, {}, redis_micros()
  if cursor and cursor < serial then
    cursor = read_feed(cursor, serial, names)
    if not cursor then return false end
  end
  local is_behind = cursor and cursor < serial

  -- A batch is sent again until its reply arrives, and must count once. One with no number may
  -- be repeated without harm.
  local is_new = not batch
    or batch > (tonumber(force({ "WRONGTYPE" }, "HGET", proxy, "batch") or 0) or 0)
  if batch and is_new then
    redis.call("HSET", proxy, "batch", ARGV[5])
    redis.call("PEXPIRE", proxy, DAY)
  end
  for at = 7, #ARGV, 3 do
    local verb, name, argument = ARGV[at], ARGV[at + 1], ARGV[at + 2]
    if verb == "spend" then
      debts[#debts + 1] = spend(name, argument, micros)
    else
      -- A batch that failed halfway looks like a repeat, so idempotent verbs are applied again.
      if is_new or verb == "put" or verb == "refund" then change(verb, name, argument, proxy) end
      names[name] = true
    end
  end
  local _, latest = head()
  if latest > serial then redis.call("PEXPIRE", FEED, DAY) end
  local records = records_of(names)
  return { is_behind and cursor or latest, is_behind and 1 or 0, micros, records, debts, skipped }
end

return calls[ARGV[1]]()
