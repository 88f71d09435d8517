-- Counts each `session:warn` of the route's filters as a strike, and kicks, then bans the player.
--
-- params:
--   kick_at         the strike from which each one closes the session (default 3)
--   ban_at          the strike that bans the player's address (default 5)
--   ban_seconds     how long that ban lasts (default 3600)
--   forget_seconds  how long after the first strike they are all forgotten (default 3600)
--
-- Strikes are kept in the store by address and `name` tag, so that nobody can earn them for another
-- player by taking their name, or by sharing their address.
--
-- The command `pardon NAME` lifts that player's bans and forgets their strikes.
--
-- Closes as `too_many_strikes`, and bans as `struck_out`.

local settings = { kick_at = 3, ban_at = 5, ban_seconds = 3600, forget_seconds = 3600 }
for name, value in pairs(params) do
  assert(settings[name], "unknown param `" .. name .. "`; "
    .. "there are `kick_at`, `ban_at`, `ban_seconds` and `forget_seconds`")
  assert(type(value) == "number" and value > 0, "`" .. name .. "` must be a number above 0")
  settings[name] = value
end

---@param session Session
function on_warn(session)
  local key = ("strikes:%s %s"):format(net.key(session.ip), (session.tags.name or ""):lower())
  -- A full store cannot count, and then the player is at least kicked.
  local strikes = store.incr(key, 1, settings.forget_seconds) or settings.kick_at
  session:tag("strikes", strikes)
  if strikes >= settings.ban_at then
    store.set(key, nil)
    session:ban(settings.ban_seconds, "struck_out")
  elseif strikes >= settings.kick_at then
    session:close("too_many_strikes")
  end
end

---@param command string
---@param name? string
function on_command(command, name)
  if command ~= "pardon" then return end
  if not name then return nil, "write `pardon NAME`" end
  local found = bans.lift(name) > 0
  for key in pairs(store.list("strikes:")) do
    if key:match(" (.*)") == name:lower() then found = store.set(key, nil) end
  end
  if not found then return nil, name .. " has no strikes and no ban" end
  return "pardoned " .. name
end
