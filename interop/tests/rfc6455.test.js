// The proxy stands between a raw client and a raw server, so every table of frames is run from both.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { acceptKey, BINARY, bytes, CLOSE, closeBody, CONTINUATION, FIN, head, PING, PONG, TEXT, Wire } from "../support/frames.js";
import { scratch } from "../support/programs.js";
import { metric, startProxy } from "../support/proxy.js";

const [KEY, VERSION, ACCEPT, PROTOCOL, EXTENSIONS] = ["Key", "Version", "Accept", "Protocol", "Extensions"].map(
  (name) => `Sec-WebSocket-${name}`,
);
const NONCE = "dGhlIHNhbXBsZSBub25jZQ==";
const UPGRADE = { Connection: "Upgrade", Upgrade: "websocket" };
const REQUEST = { Host: "127.0.0.1:8348", ...UPGRADE, [KEY]: NONCE, [VERSION]: 13 };

/** `start` is the start line, and the rest are headers that differ from a sound request's. */
const request = ({ start = "GET / HTTP/1.1", ...headers } = {}) => head(start, { ...REQUEST, ...headers });
const response = (key, { start = "HTTP/1.1 101 Switching Protocols", ...headers } = {}) =>
  head(start, { ...UPGRADE, [ACCEPT]: acceptKey(key), ...headers });

/** The proxy, and the means to stand on either side of it. */
async function startRig(t) {
  const [arrivals, sockets] = [new EventEmitter(), []];
  const wire = (socket, role) => (sockets.push(socket), new Wire(socket, role));
  const listener = createServer((socket) => arrivals.emit("server", wire(socket, "server")));
  await once(listener.listen(7000, "127.0.0.1"), "listening");
  t.after(() => (sockets.forEach((socket) => socket.destroy()), listener.close()));
  const route = { upstream: "ws://127.0.0.1:7000/room?a=1", limits: { connects_per_second: "off" } };
  const proxy = await startProxy(t, {
    plain: { ...route, listen: "ws://127.0.0.1:8348" },
    site: { ...route, listen: "ws://127.0.0.1:8349", web: scratch() },
  });

  const dial = (port = 8348) => wire(connect(port, "127.0.0.1"), "client");
  /** Goes as far as the proxy's request to the server. */
  async function knock(opening = request(), write = atOnce) {
    const [client, arrival] = [dial(), once(arrivals, "server", { signal: AbortSignal.timeout(10_000) })];
    await write(client, opening);
    const [server] = await arrival;
    const asked = await server.head();
    return { client, server, asked, key: asked.headers["sec-websocket-key"] };
  }
  async function open(opening, write = atOnce) {
    const { client, server, asked, key } = await knock(opening, write);
    await write(server, response(key));
    const answer = await client.head();
    assert.equal(answer.status, 101);
    return { client, server, asked, answer };
  }
  return { proxy, dial, knock, open };
}

const atOnce = (wire, data) => wire.socket.write(data);

/** The pause only keeps the bytes in segments of their own. */
async function byteByByte(wire, data) {
  for (const byte of data) {
    wire.socket.write(bytes([byte]));
    await sleep(1);
  }
}

async function each(t, table, check) {
  for (const [name, row] of Object.entries(table)) await t.test(name, () => check(row));
}

/** Each row gets a session for its client to send on, and another for its server. */
async function eachWay(t, rig, table, check) {
  for (const [from, to] of [["client", "server"], ["server", "client"]]) {
    const named = Object.entries(table).map(([name, row]) => [`${name}, from the ${from}`, row]);
    await each(t, Object.fromEntries(named), async (row) => {
      const ends = await rig.open();
      await check(row, ends[from], ends[to]);
    });
  }
}

const tableOf = (values, name, row = (value) => value) => Object.fromEntries(values.map((it) => [name(it), row(it)]));

test("a sound request is accepted however it is spelt", async (t) => {
  const rig = await startRig(t);
  const renamed = (rename) => head("GET / HTTP/1.1", Object.fromEntries(Object.entries(REQUEST).map(([k, v]) => [rename(k), v])));
  const requests = {
    "as in the RFC": request(),
    "names in lower case": renamed((name) => name.toLowerCase()),
    "names in upper case": renamed((name) => name.toUpperCase()),
    "tokens in another case": request({ Connection: "uPGRADE", Upgrade: "WebSocket" }),
    "lists of tokens": request({ Connection: "keep-alive,\tUpgrade ,, TE", Upgrade: "h2c, websocket" }),
    "a list over two lines": request({ Connection: ["keep-alive", "Upgrade"] }),
    "a list that has close": request({ Connection: "close, Upgrade" }),
    "space around values": request({ [KEY]: ` ${NONCE}\t`, [VERSION]: " 13 " }),
    "an absolute target": request({ start: "GET http://127.0.0.1:8348/ HTTP/1.1" }),
    "an extension, which is declined": request({ [EXTENSIONS]: "permessage-deflate; client_max_window_bits" }),
  };
  await each(t, requests, async (opening) => {
    const { client, server, answer } = await rig.open(opening);
    const wanted = { connection: "Upgrade", upgrade: "websocket", "sec-websocket-accept": "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" };
    assert.deepEqual(answer.headers, wanted);
    client.send([FIN | TEXT, "hello"]);
    await server.expect([TEXT, "hello"]);
  });
});

test("any other request is told what is wrong with it", async (t) => {
  const rig = await startRig(t);
  const unsound = {
    ...tableOf([8, 14, "013", "13, 8", "", null], (it) => `version ${JSON.stringify(it)}`, (it) => [{ [VERSION]: it }, 426, VERSION]),
    "two versions": [{ [VERSION]: [13, 8] }, 426, VERSION],
    "no key": [{ [KEY]: null }, 400, KEY],
    "an empty key": [{ [KEY]: "" }, 400, KEY],
    "a key of 15 bytes": [{ [KEY]: randomBytes(15).toString("base64") }, 400, KEY],
    "a key of 17 bytes": [{ [KEY]: randomBytes(17).toString("base64") }, 400, KEY],
    "a key that is not base64": [{ [KEY]: `${"!".repeat(22)}==` }, 400, KEY],
    "two keys": [{ [KEY]: [NONCE, NONCE] }, 400, KEY],
    "no host": [{ Host: null }, 400, "Host"],
    "two hosts": [{ Host: ["a", "b"] }, 400, "Host"],
    ...tableOf(["POST", "PUT", "get"], (it) => `the method ${it}`, (it) => [{ start: `${it} / HTTP/1.1` }, 400, "GET"]),
    "HTTP/1.0": [{ start: "GET / HTTP/1.0" }, 400, "HTTP/1.1"],
  };
  async function refused([changes, status, says], port) {
    const client = rig.dial(port);
    client.socket.write(request(changes));
    const { status: found, headers } = await client.head();
    assert.equal(found, status);
    assert.match(await client.rest(), new RegExp(`^bad_request: .*${says}`));
    if (status !== 426) return;
    assert.deepEqual([headers["sec-websocket-version"], headers.upgrade], ["13", "websocket"]);
    assert.match(headers.connection, /\bupgrade\b/i);
  }
  await each(t, unsound, async (row) => {
    await refused(row, 8348);
    await refused(row, 8349); // A port that has pages must not take it for a request for one.
  });
  const noUpgrades = {
    "no Upgrade": { Upgrade: null },
    "no Connection": { Connection: null },
    "a longer word in Upgrade": { Upgrade: "websockets" },
    "a longer word in Connection": { Connection: "no-upgrade" },
  };
  await each(t, noUpgrades, (changes) => refused([changes, 426, "not a WebSocket upgrade"]));
  const count = 2 * Object.keys(unsound).length + Object.keys(noUpgrades).length;
  assert.equal(await metric("sessions_refused_total", { reason: "bad_request" }), count);
  assert.equal(await metric("sessions_total"), 0);
});

test("as a client the proxy sends a sound request, and a fresh key and mask each time", async (t) => {
  const rig = await startRig(t);
  const [{ client, server, asked }, other] = [await rig.open(), await rig.open()];
  const { "sec-websocket-key": key, ...headers } = asked.headers;
  assert.equal(asked.start, "GET /room?a=1 HTTP/1.1");
  const forwarded = {
    "x-forwarded-for": "127.0.0.1",
    "x-forwarded-host": "127.0.0.1:8348",
    "x-forwarded-proto": "http",
    "x-real-ip": "127.0.0.1",
  };
  assert.deepEqual(headers, { host: "127.0.0.1:7000", connection: "Upgrade", upgrade: "websocket", "sec-websocket-version": "13", ...forwarded });
  assert.match(key, /^[A-Za-z0-9+/]{22}==$/);
  assert.notEqual(key, other.asked.headers["sec-websocket-key"]);
  client.send(...Array(8).fill([FIN | BINARY, "same"]));
  await server.expect(...Array(8).fill([BINARY, "same"]));
  assert.equal(new Set(server.masks).size, 8);
});

test("as a client the proxy takes a sound response, and a frame that comes with it", async (t) => {
  const rig = await startRig(t);
  const responses = {
    "tokens in another case": { Connection: "keep-alive, UPGRADE", Upgrade: "WebSocket" },
    "no reason phrase": { start: "HTTP/1.1 101 " },
    "a subprotocol that was offered": { [PROTOCOL]: "b" },
  };
  await each(t, responses, async (changes) => {
    const { client, server, key } = await rig.knock(request({ [PROTOCOL]: "a, b" }));
    server.socket.write(Buffer.concat([response(key, changes), server.encode([[FIN | TEXT, "eager"]])]));
    assert.equal((await client.head()).headers["sec-websocket-protocol"], changes[PROTOCOL] ?? "a");
    await client.expect([TEXT, "eager"]);
  });
});

test("as a client the proxy fails on any other response", async (t) => {
  const rig = await startRig(t);
  const responses = {
    "a wrong accept key": () => ({ [ACCEPT]: acceptKey(NONCE) }),
    "an accept key in another case": (key) => ({ [ACCEPT]: acceptKey(key).toLowerCase() }),
    "no accept key": () => ({ [ACCEPT]: null }),
    "two accept keys": (key) => ({ [ACCEPT]: [acceptKey(key), acceptKey(NONCE)] }),
    "status 200": () => ({ start: "HTTP/1.1 200 OK", "Content-Length": 0 }),
    "no Upgrade": () => ({ Upgrade: null }),
    "an upgrade to something else": () => ({ Upgrade: "h2c" }),
    "no Connection": () => ({ Connection: null }),
    "an extension that was not offered": () => ({ [EXTENSIONS]: "permessage-deflate" }),
    "a subprotocol that was not offered": () => ({ [PROTOCOL]: "c" }),
    "two subprotocols": () => ({ [PROTOCOL]: "a, b" }),
  };
  await each(t, responses, async (changes) => {
    const { client, server, key } = await rig.knock(request({ [PROTOCOL]: "a, b" }));
    server.socket.write(response(key, changes(key)));
    assert.equal((await client.head()).status, 503);
    assert.equal(await server.rest(), "");
  });
});

const LAST = FIN | CONTINUATION;
const EDGES_OF_UTF8 = Buffer.from("\0\x7f\x80\u07ff\u0800\ud7ff\ue000\uffff\u{10000}\u{10ffff}");
const oneByteEach = (data) => [[TEXT], ...[...bytes(data)].map((byte) => [CONTINUATION, [byte]]), [LAST]];
const whole = (data, odd) => ({ sent: [[FIN | BINARY, data, odd]], relayed: [[BINARY, data]] });
const pings = (...payloads) => ({ sent: payloads.map((it) => [FIN | PING, it]), answers: payloads.map((it) => [PONG, it]) });

/** What is sent, what the other end then gets, and what the sender does. */
const SOUND = {
  "text in fragments": { sent: [[TEXT, "a"], [CONTINUATION, "b"], [LAST, "c"]], relayed: [[TEXT, "abc"]] },
  "binary in fragments": { sent: [[BINARY, "\xff"], [LAST, "\xfe"]], relayed: [[BINARY, "\xff\xfe"]] },
  "empty fragments around a full one": { sent: [[TEXT], [CONTINUATION, "a"], [CONTINUATION], [LAST]], relayed: [[TEXT, "a"]] },
  "only empty fragments": { sent: [[BINARY], ...Array(1000).fill([CONTINUATION]), [LAST]], relayed: [[BINARY]] },
  "two fragmented messages": { sent: [[TEXT, "a"], [LAST, "b"], [BINARY, "c"], [LAST, "d"]], relayed: [[TEXT, "ab"], [BINARY, "cd"]] },
  "control frames between fragments": {
    sent: [[TEXT, "\xc3"], [FIN | PING, "1"], [CONTINUATION], [FIN | PONG, "2"], [FIN | PING, "3"], [LAST, "\xbc"]],
    relayed: [[TEXT, "\xc3\xbc"]],
    answers: [[PONG, "1"], [PONG, "3"]],
  },
  "the edges of UTF-8": { sent: [[FIN | TEXT, EDGES_OF_UTF8]], relayed: [[TEXT, EDGES_OF_UTF8]] },
  "the edges of UTF-8, split at every byte": { sent: oneByteEach(EDGES_OF_UTF8), relayed: [[TEXT, EDGES_OF_UTF8]] },
  "pings that are empty, binary and full": pings("", "\xff\0\xfe", randomBytes(125)),
  "more pings than one batch": pings(...Array.from({ length: 100 }, (_, n) => `${n}`)),
  "unsolicited pongs": { sent: [[FIN | PONG], [FIN | PONG, randomBytes(125)]] },
  ...tableOf([0, 1, 125, 126, 127, 65_535, 65_536], (length) => `${length} bytes`, (length) => whole(randomBytes(length))),
  // The RFC forbids sending these, and does not ask that they be refused. They leave in the minimal form.
  ...tableOf(
    [[0, 2], [125, 2], [125, 8], [65_535, 8]],
    ([length, width]) => `${length} bytes, with a length ${width} bytes wide`,
    ([length, width]) => whole(randomBytes(length), { width }),
  ),
};

/** The last two frames show that the session lives, and that nothing else came. */
async function crosses({ sent, relayed = [], answers = [] }, sender, receiver, write = atOnce) {
  await write(sender, sender.encode([...sent, [FIN | PING, "end"], [FIN | TEXT, "end"]]));
  await sender.expect(...answers, [PONG, "end"]);
  await receiver.expect(...relayed, [TEXT, "end"]);
}

test("sound frames cross as whole messages, and pings are answered", async (t) => {
  await eachWay(t, await startRig(t), SOUND, crosses);
});

test("a ping is answered before the message around it is finished", async (t) => {
  const { client, server } = await (await startRig(t)).open();
  client.send([TEXT, "a"], [FIN | PING, "now"]);
  await client.expect([PONG, "now"]);
  await crosses({ sent: [[LAST, "b"]], relayed: [[TEXT, "ab"]] }, client, server);
});

test("everything may come a byte at a time", async (t) => {
  const { client, server } = await (await startRig(t)).open(request(), byteByByte);
  for (const row of [SOUND["control frames between fragments"], SOUND["126 bytes"], whole("wide", { width: 8 })]) {
    await crosses(row, client, server, byteByByte);
    await crosses(row, server, client, byteByByte);
  }
  await byteByByte(client, client.encode([[FIN | CLOSE, closeBody(4000, "bye")]]));
  await Promise.all([client, server].map((end) => end.expectClose(4000, "bye")));
});

const NOT_UTF8 = {
  "a lone continuation byte": "\x80",
  "an overlong form": "\xc0\xaf",
  "a surrogate": "\xed\xa0\x80",
  "a character past U+10FFFF": "\xf4\x90\x80\x80",
  "a character cut short": "ok\xe2\x82",
};
const notUtf8 = (where, frames) =>
  tableOf(Object.keys(NOT_UTF8), (name) => `${name} ${where}`, (name) => [1007, ...frames(NOT_UTF8[name])]);
const CONTROL = { ping: PING, pong: PONG, close: CLOSE };
const badControl = (what, frame) => tableOf(Object.keys(CONTROL), (name) => `${what} ${name}`, (name) => [1002, frame(CONTROL[name])]);

/** The close code, and the frames that earn it. */
const UNSOUND = {
  ...tableOf([1, 2, 3, 4, 5, 6, 7], (bits) => `reserved bits ${bits}`, (bits) => [1002, [FIN | (bits << 4) | TEXT, "a"]]),
  "a reserved bit on a ping": [1002, [FIN | 0x40 | PING]],
  "a reserved bit on a continuation": [1002, [TEXT, "a"], [LAST | 0x40, "b"]],
  ...tableOf([3, 4, 5, 6, 7, 11, 12, 13, 14, 15], (opcode) => `opcode ${opcode}`, (opcode) => [1002, [FIN | opcode]]),
  ...badControl("a fragmented", (opcode) => [opcode, closeBody(1000)]),
  ...badControl("an over-long", (opcode) => [FIN | opcode, closeBody(1000, "a".repeat(124))]),
  "a stray continuation": [1002, [CONTINUATION, "a"]],
  "a stray last fragment": [1002, [LAST, "a"]],
  "a message inside another": [1002, [TEXT, "a"], [FIN | TEXT, "b"]],
  ...notUtf8("in a message", (text) => [[FIN | TEXT, text]]),
  ...notUtf8("over fragments", oneByteEach),
  ...notUtf8("in a close reason", (text) => [[FIN | CLOSE, closeBody(1000, text)]]),
  "bad UTF-8 in a message that is not finished": [1007, [TEXT, "\xff"]],
  "a close body of one byte": [1002, [FIN | CLOSE, "\x03"]],
  // IANA has since registered 1014, but tungstenite does not let it through.
  ...tableOf(
    [0, 999, 1004, 1005, 1006, 1014, 1015, 1016, 1100, 2000, 2999, 5000, 65_535],
    (code) => `close code ${code}`,
    (code) => [1002, [FIN | CLOSE, closeBody(code)]],
  ),
};

/** The sender is told its fault. The other end gets what came before, and is not blamed. */
async function fails([code, ...frames], sender, receiver) {
  sender.send([FIN | TEXT, "before"], ...frames, [FIN | PING, "after"], [FIN | TEXT, "after"]);
  await sender.expectClose(code);
  await receiver.expect([TEXT, "before"]);
  await receiver.expectClose(...(code === 1009 ? [1009, "oversized"] : [1011, "protocol_error"]));
}

test("an unsound frame fails the connection", async (t) => {
  await eachWay(t, await startRig(t), UNSOUND, fails);
  assert.equal(await metric("sessions_closed_total", { reason: "protocol_error" }), 2 * Object.keys(UNSOUND).length);
});

test("a client must mask, and a server must not", async (t) => {
  const frames = { text: [FIN | TEXT, "a"], "an empty message": [FIN | BINARY, ""], "a ping": [FIN | PING, ""], "a close": [FIN | CLOSE, ""] };
  await eachWay(t, await startRig(t), frames, (frame, sender, receiver) =>
    fails([1002, [...frame, { masked: !sender.isClient }]], sender, receiver),
  );
});

test("a huge length is refused at once, and no memory is set aside for it", async (t) => {
  const rig = await startRig(t);
  const peakMiB = (name) => new RegExp(`${name}:\\s*(\\d+)`).exec(readFileSync(`/proc/${rig.proxy.pid}/status`, "utf8"))[1] / 1024;
  const [reserved, resident] = [peakMiB("VmPeak"), peakMiB("VmHWM")];
  const lengths = {
    "2^31": [1009, 2n ** 31n],
    "2^32 + 1": [1009, 2n ** 32n + 1n],
    "2^63 - 1": [1009, 2n ** 63n - 1n],
    "the top bit alone": [1002, 2n ** 63n],
    "every bit": [1002, 2n ** 64n - 1n],
  };
  await eachWay(t, rig, lengths, ([code, length], ...ends) => fails([code, [FIN | BINARY, "", { length }]], ...ends));
  // The allocator reserves up to 128 MiB for a thread when that first needs it.
  assert.ok(peakMiB("VmPeak") < reserved + 1024);
  assert.ok(peakMiB("VmHWM") < resident + 16);
});

test("a close is echoed and passed on, and what follows it is ignored", async (t) => {
  const codes = [1000, 1001, 1002, 1003, 1007, 1008, 1009, 1010, 1011, 1012, 1013, 3000, 3999, 4000, 4999];
  const closes = {
    ...tableOf(codes, (code) => `code ${code}`, (code) => ({ code, reason: "" })),
    "the longest reason": { code: 1000, reason: `${"\xc3\xbc".repeat(61)}!` },
    "between fragments": { code: 1000, reason: "", before: [[TEXT, "unfinished"]] },
    "no code": { code: null },
  };
  await eachWay(t, await startRig(t), closes, async ({ code, reason, before = [] }, sender, receiver) => {
    const after = [[LAST, "late"], [FIN | TEXT, "late"], [FIN | PING], [FIN | CLOSE, closeBody(4001)]];
    sender.send(...before, [FIN | CLOSE, code ? closeBody(code, reason) : ""], ...after);
    await sender.expectClose(code, reason);
    await receiver.expectClose(code ?? 1000, reason);
  });
  assert.equal(await metric("packets_total"), 0);
  for (const reason of ["client_closed", "server_closed"]) {
    assert.equal(await metric("sessions_closed_total", { reason }), Object.keys(closes).length);
  }
});
