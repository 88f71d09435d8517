test("a key that cannot be a name is sent on as it came, after an edit", function(t)
  local bob = t:route { decoder = "document.yaml", scripts = { "add_key.lua" } }:connect()
  t:equal(bob:send('\1{"$ext":0,"name":"bob"}').data, '\1{"name":"bob","x":2,"$ext":0}')
end)
