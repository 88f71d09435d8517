local EVERYONE = "255.255.255.255:7777"

test("members of a room hear each other, and nobody else", function(t)
  local route = t:route { upstream = "lan", lan = { members = 3 } }
  local alice, bob, deaf = route:connect(), route:connect(), route:connect { bind = 9 }
  local stranger = route:connect { room = "other" }
  t:equal(alice:send("anyone?", EVERYONE).verdict, "pass")
  t:equal(bob.received, { { data = "anyone?", from = alice.room_ip .. ":7777" } })
  t:equal(bob:send("here", bob.received[1].from).verdict, "pass")
  t:equal(stranger:send("psst", alice.room_ip .. ":7777").reason, "no_member")
  t:equal({ #alice.received, #deaf.received, #stranger.received }, { 1, 0, 0 })
  t:equal(route:connect().refused, "room_full")
end)

test("a ticket's claim binds its holder to a room that no secret leads to", function(t)
  local route = t:route { upstream = "lan" }
  local alice = route:connect { room = "a", claims = { room = "match-1" } }
  local bob = route:connect { room = "b", claims = { room = "match-1" } }
  local guesser = route:connect { room = "match-1" }
  alice:send("hello", EVERYONE)
  t:equal({ #bob.received, #guesser.received }, { 1, 0 })
  t:equal(route:connect { claims = { room = { "a" } } }.refused, "ticket_malformed")
end)

test("a broadcast is charged for each receiver, and has a rate of its own", function(t)
  local route = t:route { upstream = "lan", limits = { packets_per_second = 10 } }
  local alice = route:connect()
  for _ = 1, 4 do route:connect() end
  local function shout() return alice:send("x", EVERYONE).reason end
  t:equal({ shout(), shout(), (shout()) }, { nil, nil, "packet_rate" })

  alice = t:route { upstream = "lan" }:connect()
  for _ = 1, 256 do t:equal(shout(), nil) end
  t:equal(shout(), "broadcast_rate")
end)

test("by default a host can send to a full room sixty times a second", function(t)
  local route, guests = t:route { upstream = "lan" }, {}
  local host = route:connect()
  for number = 1, 31 do guests[number] = route:connect().room_ip .. ":7777" end
  for _ = 1, 150 do
    for _, guest in ipairs(guests) do t:equal(host:send("state", guest).reason, nil) end
    t:advance("16ms")
  end
end)

test("rooms are bounded, in all and for each address, and end with their last member", function(t)
  local route = t:route { upstream = "lan", lan = { rooms = 3, rooms_per_ip = 2 } }
  local function join(room, ip) return route:connect { room = room, ip = ip } end
  local first = join("a", "192.0.2.1")
  join("b", "192.0.2.1")
  t:equal({ join("c", "192.0.2.1").refused, join("b", "192.0.2.1").refused }, { "ip_room_limit" })
  t:equal({ join("c", "192.0.2.2").refused, join("d", "192.0.2.2").refused }, { nil, "room_limit" })
  first:close()
  t:equal(join("d", "192.0.2.1").refused, nil)
end)

test("a decoder reads the host's packets as a server's", function(t)
  local route = t:route { upstream = "lan", decoder = "quake3", malformed = "drop" }
  local host, guest = route:connect(), route:connect()
  local to_host, to_guest = host.room_ip .. ":7777", guest.room_ip .. ":7777"
  guest:send("\255\255\255\255getinfo xxx", EVERYONE)
  t:equal(host:send("\255\255\255\255infoResponse\n\\hostname\\a", to_guest).verdict, "pass")
  t:equal(guest:send("\255\255\255\255getchallenge", to_host).verdict, "pass")
  -- Only a client's packet has two bytes of `qport` after its number.
  t:equal(host:send("\1\0\0\0x", to_guest).verdict, "pass")
  t:equal(guest:send("\1\0\0\0x", to_host).reason, "malformed")
end)
