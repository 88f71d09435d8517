function on_message(message)
  local user = message.fields.user
  user.x = 2
  message:set("user", user)
end
