test("the upper half of a u64 is a negative integer, both ways", function(t)
  local client = t:route { decoder = "counted.yaml" }:connect()
  local out = client:send { { name = "Guid", fields = { guid = -2 } } }
  t:equal(out.data, "\0\4\254" .. ("\255"):rep(7))
  t:equal(out.decoded.messages[1].fields.guid, -2)
end)
