-- Posts a JSON object to a URL when a player joins, is warned, is kicked or leaves.
--
-- params:
--   url         required; its origin must be in `http.allow`. Write ${VARIABLE} if it is a secret
--   events      some of join, warn, kick and leave (default: all four)
--   per_minute  how many posts to make at most; the log says when one is left out (default 30)
--
-- The object has `event`, `route`, `session`, `name` and `reason`. It also has a sentence, as both
-- `text` and `content`, for chat services. A player has joined once the session has a `name` tag.
-- List it before `strikes`, or it misses the warning that ends in a kick.

for name in pairs(params) do
  local is_known = name == "url" or name == "events" or name == "per_minute"
  assert(is_known, "unknown param `" .. name .. "`; there are `url`, `events` and `per_minute`")
end
assert(type(params.url) == "string", "`url` is required")
assert(http.allows(params.url), "`url` must be a URL whose origin is in the config's `http.allow`")
local per_minute = params.per_minute or 30
assert(type(per_minute) == "number" and per_minute >= 1, "`per_minute` must be at least 1")
local name = "webhook " .. crypto.crc32(params.url)
local posts = limit.new { name = name, rate = per_minute / 60, burst = per_minute }

local VERBS = { join = "joined", warn = "was warned", kick = "was kicked", leave = "left" }
local wanted = params.events and {} or VERBS
for _, event in pairs(type(params.events) == "table" and params.events or { params.events }) do
  wanted[event] = assert(VERBS[event], "`events` takes join, warn, kick and leave")
end

---@param event string
---@param session Session
---@param reason? string
local function post(event, session, reason)
  if not wanted[event] then return end
  if not posts:take() then return log.warn("over `per_minute`, so a", event, "was not posted") end
  local player = session.tags.name
  local text = (player or "a client") .. " " .. VERBS[event] .. (reason and ": " .. reason or "")
  -- In a chat service, a player could otherwise notify everyone, or post a link under another text.
  text = text:gsub("[@<>&%[%]`]", "_")
  local body = json.encode {
    event = event, route = session.route, session = session.id, name = player, reason = reason,
    text = text, content = text,
  }
  http.send { url = params.url, headers = { ["content-type"] = "application/json" }, body = body }
end

---@param session Session
function on_tick(session)
  if session.state.has_joined or not session.tags.name then return end
  session.state.has_joined = true
  post("join", session)
end

function on_warn(session, reason) post("warn", session, reason) end

function on_kick(session, reason) post("kick", session, reason) end

function on_close(session, reason)
  if session.state.has_joined then post("leave", session, reason) end
end
