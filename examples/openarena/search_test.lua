local GETINFO = "\xff\xff\xff\xffgetinfo xxx"

local function members(t)
  local room = t:route { upstream = "lan", decoder = "quake3", scripts = { "search.lua" } }
  return room:connect { bind = 27960 }, room:connect { bind = 27960 }
end

test("a search reaches the host, and also gets one answer from the script", function(t)
  local host, guest = members(t)
  t:equal(guest:send(GETINFO, "255.255.255.255:27960").verdict, "pass")
  guest:send(GETINFO, "255.255.255.255:27960")
  t:equal(host.received[1].data, GETINFO)
  t:equal(guest.sent_to_client, { "\xff\xff\xff\xffinfoResponse\n\\protocol\\71" })
end)

test("only a real host is pinged", function(t)
  local host, guest = members(t)
  t:equal(guest:send(GETINFO, host.room_ip .. ":27960").verdict, "pass")
  t:equal(guest:send(GETINFO, host.room_ip:match(".*%.") .. "254:27960").reason, "search_wait")
  t:equal(guest.sent_to_client, {})
end)
