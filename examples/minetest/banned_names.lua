-- Turns away a name that is on the list `banned`, or whose player was banned at another address.

function on_message(message, _, session)
  if message.name ~= "init" then return end
  local name = message.fields.name
  if lists.banned:has(name) then return session:close("banned") end
  for _, ban in ipairs(bans.find(name)) do
    -- A ban of one port may be of a client that only claimed the name.
    if not ban.port then return session:close("banned") end
  end
end
