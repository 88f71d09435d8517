local URL = "https://chat.example.org/hooks/secret"

local function server(t, with)
  with.url = with.url or URL
  local filter = { file = "builtin:block_pattern", with = { text = "spam", action = "warn" } }
  return t:route {
    http = { allow = { "https://chat.example.org" } },
    scripts = { "fixtures/names.lua", filter, { file = "webhook.lua", with = with } },
  }
end

local function sentences(t)
  local all = {}
  for index, request in ipairs(t.http_requests) do all[index] = json.decode(request.body).text end
  return all
end

test("it posts each event once", function(t)
  local bob = server(t, {}):connect { query = { name = "bob" } }
  t:advance("3s")
  bob:send("spam")
  bob:kick()
  t:equal(sentences(t),
    { "bob joined", "bob was warned: blocked", "bob was kicked: kicked", "bob left: kicked" })

  local request, text = t.http_requests[2], "bob was warned: blocked"
  t:equal({ request.method, request.url }, { "POST", URL })
  t:equal(request.headers, { ["content-type"] = "application/json" })
  t:equal(json.decode(request.body), {
    event = "warn", route = "test", session = 1, name = "bob", reason = "blocked",
    text = text, content = text,
  })
end)

test("a client with no name neither joins nor leaves", function(t)
  local client = server(t, {}):connect()
  t:advance("3s")
  client:close()
  t:equal(sentences(t), {})
end)

test("a name notifies nobody", function(t)
  server(t, { events = "join" }):connect { query = { name = "@everyone <!here>" } }
  t:advance("1s")
  t:equal(sentences(t), { "_everyone _!here_ joined" })
  t:equal(json.decode(t.http_requests[1].body).name, "@everyone <!here>")
end)

test("it posts only the chosen events, and no more than its rate", function(t)
  local route = server(t, { events = { "warn" }, per_minute = 2 })
  local bob = route:connect { query = { name = "bob" } }
  for _ = 1, 5 do bob:send("spam") end
  t:advance("30s")
  for _ = 1, 5 do bob:send("spam") end
  bob:kick()
  t:equal(#t.http_requests, 3)
end)

test("mistakes are named", function(t)
  t:fails(function() server(t, { url = "https://other.example.org/" }) end, "`http.allow`")
  t:fails(function() server(t, { events = { "ban" } }) end, "`events` takes")
  t:fails(function() server(t, { per_minute = 0 }) end, "`per_minute` must be")
end)
