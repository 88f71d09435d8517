---@meta
-- Tollbridge's Lua API, for lua-language-server. docs/reference/lua-api.md is the reference.
-- luacheck: ignore

---@alias Plain string|number|boolean

-- Hooks. A script defines those that it needs, and only `on_command` returns a value.

---Runs before the client is accepted. `session:close()` refuses it.
---@param session Session
function on_connect(session) end

---Runs for every packet, both ways.
---@param packet Packet
---@param session Session
function on_packet(packet, session) end

---Runs for each message of a packet that decoded whole, after this script's `on_packet`.
---@param message Message
---@param packet Packet
---@param session Session
function on_message(message, packet, session) end

---Runs once a second.
---@param session Session
function on_tick(session) end

---The client is back on a new connection, perhaps from another address. `on_connect` does not run again.
---@param session Session
function on_resume(session) end

---Runs after a hook has called `session:warn`.
---@param session Session
---@param reason string
function on_warn(session, reason) end

---Runs before the proxy ends the session by its own decision. It may send both ways.
---@param session Session
---@param reason string
function on_kick(session, reason) end

---Runs once for `tollbridge call`, on a new copy of the script. Return nothing for a name that it does not know.
---@param name string
---@param ... string
---@return any result
---@return string? why # with a nil result, refuses the command
function on_command(name, ...) end

---Runs once a second for the route, on a copy of the scripts that no worker has.
function on_timer() end

---Runs when the session ends. Actions have no effect here.
---@param session Session
---@param reason string
function on_close(session, reason) end

---The script's `with` values.
---@type table<string, any>
params = {}

-- Decoder output. A decoder's own keys appear beside the standard ones.

---@alias DecodedMessage { name: string, fields: table<string, any> }
---@alias Decoded { protocol: string, kind: string, seq: integer?, acks: integer[], messages: DecodedMessage[], [string]: any }
---@alias Malformed { field: string, offset: integer, problem: string }

---The `decode` function of a Lua decoder: an outline, or nil, the problem, its field and its offset.
---@alias Decode fun(data: string, from: "client"|"server", state: table): Outline?, string?, string?, integer?
---@alias Outline { kind: string?, seq: integer?, acks: integer[]?, messages: DecodedMessage[]?, signals: Signals?, [string]: any }
---@alias Signals { modulus: integer?, ping: integer?, pong: integer?, verified: boolean?, disconnect: boolean?, player: string? }

---Times are in seconds, and `loss` is from 0 to 1. What is unmeasured is nil.
---@alias Link { rtt: number?, jitter: number?, longest_gap: number?, silence: number?, loss: number?, reordered: integer?, duplicates: integer? }

---Valid only during the call that it was passed to.
---@class Packet
---@field from "client"|"server"
---@field data string The payload, without framing or address prefix.
---@field len integer
---@field server_ip string? The server that it goes to or came from, once that is known.
---@field server_port integer?
---@field decoded Decoded? Nil unless one of the route's decoders knows the packet.
---@field error Malformed? Why it did not decode whole.
---@field duplicate boolean Its sequence number has been seen before.
---@field late boolean It comes after a packet that was sent later.
---@field seq_modulus integer? The value at which its sequence number wraps.
local packet = {}

---As `string.byte`, but nil past the end.
---@param first? integer
---@param last? integer
---@return integer? ...
function packet:byte(first, last) end

---As `string.unpack`, but nil when the packet is too short.
---@param format string
---@param position? integer
---@return any ...
function packet:unpack(format, position) end

---Drops the packet. It does not leave the hook.
---@param reason? string
function packet:drop(reason) end

---Replies to the packet's sender instead of forwarding it. Call it again for a reply of several packets.
---@param data string
---@param reason? string
function packet:answer(data, reason) end

---Changes the payload, for the rest of this hook and for later scripts.
---@param data string
---@param reason? string Counts the packet as dropped for this reason, though the new bytes are sent
function packet:replace(data, reason) end

---Sends the packet later, if it passes.
---@param ms number From 0 to 60000
function packet:delay(ms) end

---Valid only during the call that it was passed to.
---@class Message
---@field name string
---@field fields table<string, any> A copy: `message:set` changes the packet.
local message = {}

---Changes a field and encodes the packet again. It needs a schema.
---@param field string such as `speed`, `aim.x` or `ids.2`
---@param value Plain|table
function message:set(field, value) end

---Takes the message out of its packet, and drops a packet that has no other.
---@param reason? string
function message:drop(reason) end

---Valid only during the call that it was passed to.
---@class Session
---@field id integer
---@field route string
---@field transport "ws"|"wt"|"udp"|"tcp"
---@field ip string
---@field port integer
---@field listen_port integer
---@field origin string? Of a WebSocket request.
---@field path string? Of a WebSocket request, still percent-encoded.
---@field query table<string, string>
---@field headers table<string, string> Names are in lower case.
---@field claims table<string, any> Of the client's ticket; empty without one.
---@field room string? the id of the member's room, on a `lan` route
---@field room_ip string? the member's address in its room
---@field state table This script's own table for this session. It survives a reload.
---@field link { client: Link, server: Link } Made anew on each read.
---@field tags table<string, string> Made anew on each read.
local session = {}

---Drops the packet and ends the session, or refuses the client.
---@param reason? string
function session:close(reason) end

---Closes the session and bans the client's address. For a UDP session that is not verified, the ban holds for its port alone.
---@param seconds number
---@param reason? string
function session:ban(seconds, reason) end

---Logs a warning, and runs every script's `on_warn`.
---@param reason? string
function session:warn(reason) end

---Says that a UDP client's address is not forged.
function session:verify() end

---Chooses the server, once, on a route with `upstream: script`.
---@param url string `udp://HOST:PORT` or `tcp://HOST:PORT`
function session:connect_to(url) end

---Keeps the session and its packets while its server cannot be reached, and goes on trying.
---@param seconds number
function session:wait_for_server(seconds) end

---@param data string
function session:send_to_client(data) end

---@param data string
function session:send_to_server(data) end

---Labels the session.
---@param key string
---@param value Plain
function session:tag(key, value) end

---Writes the session's recent packets to the route's triggered capture.
---@param reason? string
function session:capture(reason) end

---The keys of `impair` for one sender, with their units: `{ delay = "50ms", loss = "5%" }`.
---@alias Conditions table<"delay"|"jitter"|"loss"|"burst"|"duplicate"|"reorder"|"rate", string|number>

---Impairs the session's link or, with nil, restores its route's setting.
---@param settings? { client?: Conditions, server?: Conditions, seed?: integer }
function session:impair(settings) end

log = {}

---@param ... any
function log.debug(...) end

---@param ... any
function log.info(...) end

---@param ... any
function log.warn(...) end

---@param ... any
function log.error(...) end

---The same as `log.info`.
---@param ... any
function print(...) end

---Runs a file from the script's folder once: `lib.util` is lib/util.lua. Only as the script loads.
---@param name string
---@return any
function require(name) end

limit = {}

---Only as the script loads. `rate` is in tokens a second, and `burst` is one second's by default.
---With `scope = "fleet"`, all proxies on one Redis share it.
---@param settings { name: string, rate: number, burst: number?, scope: ("process"|"fleet")? }
---@return Limiter
function limit.new(settings) end

---@class Limiter
local limiter = {}

---Takes `amount` tokens from the bucket of `key`, if they are all there.
---@param key? string|number
---@param amount? integer 1 by default
---@return boolean
---@nodiscard
function limiter:take(key, amount) end

---Says whether `take` would succeed, and takes nothing.
---@param key? string|number
---@param amount? integer 1 by default
---@return boolean
---@nodiscard
function limiter:has(key, amount) end

net = {}

---Only as the script loads.
---@param ranges string[] such as `192.0.2.1`, `10.0.0.0/8` and `2001:db8::/32`
---@return AddressSet
function net.set(ranges) end

---What counts as one client: an IPv4 address, or the /64 of an IPv6 one.
---@param ip string
---@return string? # nil if `ip` is not an address
function net.key(ip) end

---The config's lists, by name.
---@type table<string, List>
lists = {}

---@class List
local list = {}

---@param text string? a name in any letter case, or an address
---@return boolean
function list:has(text) end

---@class AddressSet
local set = {}

---@param ip string
---@return boolean
function set:contains(ip) end

store = {}

---@param key string
---@return Plain?
function store.get(key) end

---@param key string
---@param value Plain? nil removes the key
---@param seconds? number until it expires
---@return true? done # nil if the store is full
---@return string? why
function store.set(key, value, seconds) end

---@param key string
---@param amount? integer 1 by default
---@param seconds? number until it expires, if this creates the key
---@return integer? sum # nil if the store is full
---@return string? why
function store.incr(key, amount, seconds) end

---@param prefix string
---@return table<string, Plain> # the keys that start with it, and their values
function store.list(prefix) end

---@alias ServerStatus { url: string, up: boolean?, drained: boolean, fallback: boolean, sessions: integer, name: string?, map: string?, players: integer?, max_players: integer?, details: table<string, string> }

---@class Servers
---@field are_probed boolean Whether the route has `health`.
servers = {}

---The route's servers, one for each address.
---@return ServerStatus[]
function servers.list() end

---@class Sessions
---@field route string The route's name.
sessions = {}

---How many live sessions of the route have all of these tags, on all workers.
---@param tags? table<string, Plain> Values match in any letter case
---@return integer
function sessions.count(tags) end

---Those sessions, oldest first.
---@param tags? table<string, Plain>
---@return Other[]
function sessions.find(tags) end

---A session as it was when it was found. Each method returns false if it could do nothing.
---@class Other
---@field id integer
---@field ip string
---@field port integer
---@field age number In seconds.
---@field tags table<string, string>
local other = {}

---@param reason? string
---@return boolean
function other:close(reason) end

---@param data string
---@return boolean
function other:send_to_client(data) end

---@param data string
---@return boolean
function other:send_to_server(data) end

bans = {}

---@param name string A player's name, in any letter case
---@return { address: string, port: integer?, name: string, reason: string, ends: number }[]
function bans.find(name) end

---@param name string
---@return integer # how many bans were lifted
function bans.lift(name) end

http = {}

---@alias HttpRequest { url: string, method: string?, headers: table<string, string>?, body: string?, timeout: number? }

---Waits for the response, which holds up only this client. Only in `on_connect`.
---@param request HttpRequest
---@return { status: integer, headers: table<string, string>, body: string }?
---@return string? why
function http.request(request) end

---Makes the request in the background.
---@param request HttpRequest
---@return true? started
---@return string? why
function http.send(request) end

---Whether the URL's origin is in `http.allow`.
---@param url string
---@return boolean
function http.allows(url) end

---Percent-encodes all but letters and digits.
---@param text string
---@return string
function http.escape(text) end

json = {}

---@param value any
---@return string
function json.encode(value) end

---@param text string
---@return any value
---@return string? why # if the text is not JSON
function json.decode(text) end

---A table that is encoded as `[]` while it is empty.
---@return any[]
function json.array() end

metrics = {}

---@alias MetricSettings { name: string, help: string?, labels: string[]? }

---Only as the script loads. The name ends in `_total`.
---@param settings MetricSettings
---@return Counter
function metrics.counter(settings) end

---Only as the script loads.
---@param settings MetricSettings
---@return Gauge
function metrics.gauge(settings) end

---@class Counter
local counter = {}

---@param amount number at least 0
---@param ... Plain a value for each label
function counter:add(amount, ...) end

---@class Gauge
local gauge = {}

---@param amount number
---@param ... Plain a value for each label
function gauge:add(amount, ...) end

---@param value number
---@param ... Plain a value for each label
function gauge:set(value, ...) end

crypto = {}

---@param data string
---@return string # 32 bytes
function crypto.sha256(data) end

---@param key string
---@param data string
---@return string # 32 bytes
function crypto.hmac_sha256(key, data) end

---Takes the same time wherever the two differ.
---@param a string
---@param b string
---@return boolean
function crypto.equal(a, b) end

---Bytes from the system's secure generator.
---@param count integer
---@return string
function crypto.random(count) end

---As in zlib and Ethernet.
---@param data string
---@return integer
function crypto.crc32(data) end

---@param data string
---@return string
function crypto.to_hex(data) end

---@param text string
---@return string? # nil if it is not hexadecimal
function crypto.from_hex(text) end

---@param data string
---@return string
function crypto.to_base64(data) end

---@param text string in the standard or the URL alphabet, padded or not
---@return string? # nil if it is not base64
function crypto.from_base64(text) end

bits = {}

---@param data string
---@param offset integer in bits, from 0
---@param width integer from 0 to 64
---@param order? "msb"|"lsb" which bit of a byte comes first; "msb" by default
---@return integer? # nil if the data is too short
function bits.read(data, offset, width, order) end

clock = {}

---Seconds on a clock that never steps.
---@return number
function clock.now() end

---Seconds since 1970.
---@return number
function clock.unix() end
