local function about_7(name) return { name = name, fields = { entity = 7 } } end

test("rpc_guard knows a late grant where sequence numbers wrap at 256", function(t)
  local bob = t:route { decoder = "short_seq.yaml", scripts = { "builtin:rpc_guard" } }:connect()
  bob:receive { seq = 253, about_7("Grant") }
  bob:receive { seq = 2, about_7("Revoke") }
  bob:receive { seq = 254, about_7("Grant") }
  t:equal(bob:send { seq = 0, about_7("Move") }.reason, "not_owner")
end)
