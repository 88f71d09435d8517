---@meta
-- The API of `tollbridge test`, for lua-language-server. See docs/reference/script-tests.md.
-- luacheck: ignore

---Declares a test. The file is run again for each, so each starts fresh.
---@param name string
---@param body fun(t: Test)
function test(name, body) end

---@class Test
---@field http_requests { url: string, method: string, headers: table<string, string>, body: string }[]
local Test = {}

---Makes a route from its config keys. `listen` and `upstream` have defaults.
---@param keys table<string, any>
---@return TestRoute
function Test:route(keys) end

---Moves the clock on, and runs `on_tick` each second.
---@param duration string such as "250ms" or "1m"
function Test:advance(duration) end

---Fails the test unless the two are equal. Tables are compared deeply.
---@param found any
---@param expected any
function Test:equal(found, expected) end

---Fails the test unless `body` raises an error that contains `text`.
---@param body fun()
---@param text string
function Test:fails(body, text) end

---@param key string
---@return Plain?
function Test:store_get(key) end

---@param key string
---@param value Plain? nil removes the key
---@param seconds? number until it expires
function Test:store_set(key, value, seconds) end

---Sets a list's lines. Call it before `t:route`, and again to change the list.
---@param name string
---@param entries string[]
function Test:list(name, entries) end

---Gives the answer to the requests whose URL starts with `url`.
---@param url string
---@param answer { status: integer?, headers: table<string, string>?, body: string?, error: string? }
function Test:http(url, answer) end

---Ends every session, and keeps only the store. After a "crash", no hook hears of the end.
---@param how? "crash"
function Test:restart(how) end

---@class TestRoute
local TestRoute = {}

---@class TestClientSettings
---@field ip? string
---@field port? integer
---@field listen_port? integer
---@field transport? "ws"|"wt"|"rtc"|"udp"|"tcp"
---@field path? string
---@field query? table<string, string>
---@field headers? table<string, string>
---@field origin? string
---@field claims? table<string, any>
---@field room? string on a `lan` route, the secret of the room to join
---@field bind? integer the UDP port that it has there

---Returns a client, even if it is refused.
---@param client? TestClientSettings
---@return TestClient
function TestRoute:connect(client) end

---Replaces all of the route's keys, as a reload does.
---@param keys table<string, any>
function TestRoute:reload(keys) end

---Has each of the route's servers answer a probe, or with `false` go down.
---@param answer { name: string?, map: string?, players: integer?, max_players: integer?, details: table<string, string>? }|false
function TestRoute:probe(answer) end

---Runs a command, and returns its result. One that is unknown or refused raises an error.
---@param name string
---@param ... string
---@return any
function TestRoute:call(name, ...) end

---@class TestClient
---@field refused? string why it was not let in
---@field closed? string why its session has ended
---@field server? string the server's URL, once there is one
---@field tags table<string, string>
---@field sent_to_client string[] what scripts have sent to it
---@field sent_to_server string[] what scripts have sent to its server
---@field room_ip string? its address in its room
---@field received { data: string, from: string }[] what other members have sent it
local TestClient = {}

---@class TestResult
---@field verdict "pass"|"drop"|"answer"|"close"
---@field delay? number The milliseconds that `packet:delay` asked for
---@field reason? string unless it passed
---@field data? string what the other side gets, if it passed
---@field decoded? Decoded as the scripts have left it
---@field error? Malformed

---Messages in order, and header fields by name, for the route's schema to encode.
---@alias TestPacket { [integer]: DecodedMessage, [string]: any }

---A packet from the client.
---@param packet string|TestPacket
---@param server? string on a `prefix` route, such as "192.0.2.100:7777"
---@return TestResult
function TestClient:send(packet, server) end

---A packet from the server.
---@param packet string|TestPacket
---@param server? string on a `prefix` route
---@return TestResult
function TestClient:receive(packet, server) end

---The client leaves.
function TestClient:close() end

---An operator kicks the client.
function TestClient:kick() end
