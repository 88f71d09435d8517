test("a list that a test sets applies to live clients, and outlasts a restart", function(t)
  t:list("abusers", {})
  local route = t:route { clients = { deny = { "list:abusers" } } }
  local client = route:connect { ip = "192.0.2.7" }
  t:list("abusers", { "192.0.2.0/28" })
  t:equal(client.closed, "client_denied")
  t:restart("crash")
  t:equal(route:connect { ip = "192.0.2.7" }.refused, "client_denied")
  t:equal(route:connect { ip = "192.0.2.16" }.refused, nil)
end)

test("a bad entry fails the test", function(t)
  t:fails(function() t:list("abusers", { "bob", "192.0.2.300" }) end, "abusers:2: ")
end)
