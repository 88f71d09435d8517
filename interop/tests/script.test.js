/* global tollbridge, crossOriginIsolated */
import assert from "node:assert/strict";
import { createHash, randomBytes, randomUUID } from "node:crypto";
import { test } from "node:test";
import { WebSocketServer } from "ws";

import { BROWSERS } from "../support/browser.js";
import { compile, game, TAG, tagWith } from "../support/games.js";
import { portWatcher, tcpServer, udpServer } from "../support/peers.js";
import { fixture, run, until } from "../support/programs.js";
import { ADMIN, metric, sessions } from "../support/proxy.js";
import { fixed, PATH, visit as visitWith, WS, WT } from "../support/visit.js";
import { Wire, WIRE_URL } from "../support/wire.js";

const TRANSPORTS = { websocket: [WS], webtransport: [WS, WT] };
const range = (first, count) => Array.from({ length: count }, (_, index) => first + index);
const PLAYER = game("player", "127.0.0.1", 7777);

let browser, files;

const visit = (t, tags, route, url) => visitWith(t, browser, { tags, files, route, url });

const cases = {};

for (const [transport, listen] of Object.entries(TRANSPORTS)) {
  cases[`a TCP master server lists 300 UDP servers, and all answer, by ${transport}`] = async (t) => {
    const ports = range(20000, 300);
    await Promise.all(ports.map((port) => udpServer(t, port, () => `server ${port}`)));
    const list = Buffer.from(ports.flatMap((port) => [127, 0, 0, 1, port >> 8, port & 0xff]));
    await tcpServer(t, 28900, (socket) => socket.once("data", () => socket.end(list)));
    const tags = [TAG, game("server-list", "127.0.0.1", 28900)];
    const tab = await visit(t, tags, { listen, allow: ["udp://127.0.0.1:20000-20299", "tcp://127.0.0.1:28900"] });

    await tab.says("DONE");
    t.diagnostic(tab.starting("DONE")[0]);
    assert.deepEqual(tab.starting("from").sort(), ports.map((port) => `from ${port} server ${port}`));
    await tab.movesTo(transport);
    assert.deepEqual([tab.errors, await metric("sessions_total")], [[], 2]);
  };

  cases[`megabytes cross a stream whole, to a server that is slow to start, by ${transport}`] = async (t) => {
    const [hash, download] = [createHash("sha256"), randomBytes(2 << 20)];
    let size = 0;
    await tcpServer(t, 28900, (socket) => {
      const take = (data) => (hash.update(data), (size += data.length) === 6 << 20 && socket.end(download));
      setTimeout(() => socket.on("data", take), 300);
    });
    // No attribute says that it is TCP, and the route does not care what it names.
    const tab = await visit(t, [TAG], { listen, ...fixed("tcp://127.0.0.1:28900") });
    const digests = await tab.page.evaluate(() => globalThis.exchange("ws://127.0.0.1:1/", 6 << 20));
    assert.deepEqual(digests, { sent: hash.digest("hex"), received: createHash("sha256").update(download).digest("hex") });
    assert.deepEqual(tab.errors, []);
  };

  cases[`the JavaScript API sends, receives and says why it closed, by ${transport}`] = async (t) => {
    await udpServer(t, 7777);
    const tab = await visit(t, [TAG, TAG], { listen });
    assert.deepEqual([await tab.page.evaluate(() => tollbridge.transport), await metric("sessions_total")], [null, 0]);
    await tab.page.evaluate(() => void (globalThis.socket = tollbridge.open("127.0.0.1", 7777)));
    await tab.movesTo(transport);
    const seen = await tab.page.evaluate(async () => {
      const [{ ask, closing, socket }, sizes] = [globalThis, []];
      for (const size of [5, 0, 1000, 1400, 30000]) {
        // A machine that is short of time may lose a datagram.
        const again = setInterval(() => socket.send(new Uint8Array(size)), 20_000);
        sizes.push((await ask(socket, new Uint8Array(size))).length);
        clearInterval(again);
      }
      const view = [...(await ask(socket, new DataView(Uint8Array.of(1, 2, 3, 4).buffer, 1, 2)))];
      socket.close();
      return { sizes, view, closed: await closing(socket), refused: await closing(tollbridge.open("127.0.0.1", 7779)), transport: tollbridge.transport };
    });
    assert.deepEqual(seen, {
      sizes: [5, 0, 1000, 1400, 30000],
      view: [2, 3],
      closed: ["client_closed", "the page closed the socket"],
      refused: ["destination_denied", "no entry of `allow` covers the destination"],
      transport,
    });
    await assert.rejects(tab.page.evaluate(() => tollbridge.open("127.0.0.1", 70000)), /from 1 to 65535, not "70000"/);
    await assert.rejects(tab.page.evaluate(() => tollbridge.open("127.0.0.1", 7777).send("text")), /only an ArrayBuffer/);

    await tab.page.goto("about:blank");
    await until("the session to end with the page", () => metric("sessions_closed_total", { reason: "client_closed" }));
  };

  cases[`a refused page says why once, and backs off, by ${transport}`] = async (t) => {
    const tab = await visit(t, [TAG, PLAYER], { listen, tickets: { secret: randomUUID() } });
    await until("a second try", async () => (await metric("sessions_refused_total")) >= 2);
    assert.deepEqual(tab.errors, [`tollbridge: ${WS}/: ticket_missing: the route needs \`?ticket=\``]);
    assert.ok((await metric("sessions_refused_total")) < 6, "the game has tried 50 times a second");
  };
}

Object.assign(cases, {
  async "host names and IPv6 addresses reach their servers"(t) {
    for (const [host, allowed] of [["localhost", "localhost"], ["::1", "[::1]"]]) {
      await t.test(host, async (t) => {
        await Promise.all(["127.0.0.1", "::1"].map((address) => udpServer(t, 7777, undefined, address)));
        await (await visit(t, [TAG, game("player", host, 7777)], { allow: [`udp://${allowed}:7777`], framing: undefined })).playsOn();
      });
    }
  },

  async "two -sMODULARIZE games with one server each get their own answers"(t) {
    const ports = new Set();
    const received = await udpServer(t, 7777, (datagram, { port }) => (ports.add(port), datagram));
    const start = (name) => `client({ arguments: ["127.0.0.1", "7777", "plain", "${name}"], print: (line) => console.log("${name}", line) });`;
    const tab = await visit(t, [TAG, '<script src="client.js"></script>', `<script>${start("ada")}${start("bob")}</script>`]);
    for (const name of ["ada", "bob"]) await tab.says(`${name} from 127.0.0.1:7777 ${name}`);
    assert.deepEqual(received.map(String).sort(), ["ada", "bob"], "the port message is dropped");
    assert.deepEqual([ports.size, (await tab.connections()).length], [2, 1]);
  },

  async "data-prefixed takes the prefix off and puts it back, for a name too"(t) {
    const received = await udpServer(t, 7777);
    await udpServer(t, 7777, (datagram) => (received.push(datagram), datagram), "::1");
    const start = (host) => `client({ arguments: ["${host}", "7777", "prefix", "to ${host}"] });`;
    const tags = [tagWith("data-prefixed"), '<script src="client.js"></script>', `<script>${start("127.0.0.1")}${start("localhost")}</script>`];
    const tab = await visit(t, tags, { allow: [...PATH.allow, "udp://localhost:7777"] });
    await tab.says("DONE", 2);
    assert.deepEqual(tab.starting("from").sort(), ["from 127.0.0.1:7777 to 127.0.0.1", "from 172.29.1.0:7777 to localhost"]);
    assert.deepEqual(received.map(String).sort(), ["to 127.0.0.1", "to localhost"]);
  },

  async "a fixed UDP route takes whatever the game names, socket after socket"(t) {
    await udpServer(t, 7778);
    const tab = await visit(t, [TAG], fixed("udp://127.0.0.1:7778"));
    const answers = await tab.page.evaluate(async () => {
      const answers = [];
      for (let round = 0; round < 5; round++) {
        const socket = tollbridge.open("127.0.0.1", 7777);
        answers.push(...(await globalThis.ask(socket, Uint8Array.of(round))));
        socket.close();
      }
      return answers;
    });
    assert.deepEqual([answers, tab.errors, tab.lines], [range(0, 5), [], []]);
  },

  async "a page may have more sockets than a connection"(t) {
    await udpServer(t, 7777, undefined, "0.0.0.0");
    const limits = { packets_per_second: "off" };
    const tab = await visit(t, [TAG], { allow: ["udp://127.0.0.0/8:7777"], framing: undefined, limits });
    const answer = await tab.page.evaluate(async () => {
      const first = tollbridge.open("127.0.0.1", 7777);
      await globalThis.ask(first, Uint8Array.of(1));
      for (let index = 0; index < 4300; index++) tollbridge.open(`127.1.${index >> 8}.${index & 0xff}`, 7777);
      await globalThis.closing(tollbridge.open("127.0.0.1", 7779));
      return [...(await globalThis.ask(first, Uint8Array.of(2)))];
    });
    assert.deepEqual([answer, tab.errors.length, await metric("sessions_refused_total", { reason: "socket_limit" })], [[2], 1, 0]);
  },

  async "the page's other WebSockets are real ones"(t) {
    const server = new WebSocketServer({ host: "127.0.0.1", port: 8080 }).on("connection", (socket, { url }) => socket.send(url));
    t.after(() => server.close());
    const tab = await visit(t, [TAG]);
    const seen = await tab.page.evaluate(async () => {
      class Chat extends WebSocket {}
      const base = "ws://127.0.0.1:8080/";
      const sockets = [new WebSocket(base), new WebSocket(base, ["chat"]), new WebSocket(`${base}lobby`, "binary"), new Chat(base)];
      const greetings = await Promise.all(sockets.map((socket) => new Promise((resolve) => (socket.onmessage = ({ data }) => resolve(data)))));
      const areReal = sockets.every((socket) => socket instanceof WebSocket && socket.readyState === WebSocket.OPEN);
      return [greetings, areReal, sockets[0].constructor === WebSocket, sockets[3] instanceof Chat];
    });
    assert.deepEqual([seen, (await tab.connections()).length], [[["/", "/", "/lobby", "/"], true, true, true], 0]);
  },

  async "a wrong attribute is named"(t) {
    const { errors } = await visit(t, [tagWith('data-tcp-ports="28900,9-7,web" data-prefixed="6" data-tcp-port="1" data-cfasync="false"')]);
    const named = errors.map((error) => /^tollbridge: (\S+)(?:.*"(.*)")?/.exec(error).slice(1).join(" ").trim());
    assert.deepEqual(named.sort(), ["data-prefixed 6", "data-tcp-port", "data-tcp-ports 9-7", "data-tcp-ports web"]);
  },

  async "a refused destination is named once, and tried less and less"(t) {
    const tab = await visit(t, [TAG, game("player", "127.0.0.1", 28900)]);
    await until("a second try", async () => (await metric("sessions_refused_total")) >= 2);
    assert.equal(tab.errors.length, 1);
    assert.match(tab.errors[0], /^tollbridge: udp:\/\/127.0.0.1:28900: destination_denied: .*`allow` covers the destination$/);
    assert.ok((await metric("sessions_refused_total")) < 6, "the game has tried 50 times a second");
    assert.equal((await tab.connections()).length, 1);
  },

  async "a game with a single-use ticket outlives a reset and a silence, on one source port"(t) {
    const [ports, wire, secret] = [await portWatcher(t, 7777), await Wire.lay(t), randomUUID()];
    await tcpServer(t, 28900, () => {});
    const made = await run(process.env.TOLLBRIDGE, ["ticket", "--single-use"], { env: { TOLLBRIDGE_TICKET_SECRET: secret } });
    const tag = tagWith("data-tcp-ports=28900").replace(".js", `.js?ticket=${made.stdout.trim()}`);
    const tab = await visit(t, [tag, PLAYER], { tickets: { secret } }, WIRE_URL);
    await tab.playsOn();
    await tab.page.evaluate(() => {
      Object.assign(new WebSocket("ws://127.0.0.1:28900/", "binary"), { onopen: () => console.log("stream open"), onclose: () => console.log("stream closed") });
    });
    await tab.says("stream open");

    for (const [index, cut] of ["reset", "silence"].entries()) {
      wire[cut]();
      await until("the session to be resumed", async () => (await metric("sessions_resumed_total")) > index);
      await tab.playsOn();
    }
    await tab.says("stream closed");
    assert.deepEqual([ports.size, (await sessions()).length, tab.starting("tollbridge")], [1, 1, []]);
  },

  async "a socket that only listens still hears its server after a cut"(t) {
    const wire = await Wire.lay(t);
    let player;
    await udpServer(t, 7777, (datagram, sender) => ((player ??= sender), null));
    const tab = await visit(t, [TAG], {}, WIRE_URL);
    await tab.page.evaluate(() => Object.assign(tollbridge.open("127.0.0.1", 7777), { onmessage: () => console.log("news") }).send(new Uint8Array(1)));
    await until("the first datagram", () => player);
    wire.reset();
    await until("the session to be resumed", () => metric("sessions_resumed_total"));
    await until("news", () => (player.reply("news"), tab.starting("news").length));
  },

  async "a session that could not be resumed is reported, and the game goes on"(t) {
    const [ports, wire] = [await portWatcher(t, 7777), await Wire.lay(t)];
    const tab = await visit(t, [TAG, PLAYER], { resume: "off" }, WIRE_URL);
    await tab.playsOn();
    wire.reset();
    await tab.says("tollbridge: ws://127.0.0.2:8348/: the session could not be resumed");
    await tab.playsOn();
    assert.equal(ports.size, 2);
  },

  async "data-tcp-ports overrides what the game says of its sockets"(t) {
    const received = [];
    await tcpServer(t, 28900, (socket) => socket.on("data", (data) => received.push(data)));
    await visit(t, [tagWith('data-tcp-ports="80, 28899 - 28901 443"'), game("player", "127.0.0.1", 28900)]);
    await until("the datagrams on a stream", () => received.join("").startsWith("move 0move 1"));
  },

  async "a server that is down is named once, and the game plays when it is up"(t) {
    for (const [name, route] of Object.entries({ path: {}, fixed: fixed("udp://127.0.0.1:7777") })) {
      await t.test(name, async (t) => {
        const tab = await visit(t, [TAG, PLAYER], route);
        await until("a second of bounces", async () => (await metric("upstream_errors_total", { reason: "upstream_refused" })) > 120);
        await tab.proxy.prints(/upstream failed.* server=127.0.0.1:7777 /);
        assert.deepEqual(tab.errors, ["tollbridge: udp://127.0.0.1:7777: upstream_refused: nothing listens on the server's port"]);
        const told = await tab.page.evaluate(() => new Promise((resolve) => Object.assign(tollbridge.open("127.0.0.1", 7777), { onerror: resolve }).send(new Uint8Array(1))));
        assert.equal(told, "upstream_refused");
        await udpServer(t, 7777);
        await tab.playsOn();
      });
    }
  },

  async "a banned page is told why and until when"(t) {
    await udpServer(t, 7777);
    const tab = await visit(t, [TAG], { ...fixed("udp://127.0.0.1:7777"), clients: { shared: [] } });
    const listen = () =>
      tab.page.evaluate(async () => {
        const [reason, , ban] = await globalThis.closing(tollbridge.open("127.0.0.1", 7777));
        return [reason, ban.reason, Math.round((ban.until - Date.now()) / 3_600_000)];
      });
    const live = listen();
    await until("the session", async () => (await sessions()).length);
    await run(process.env.TOLLBRIDGE, ["ban", "127.0.0.1", "--for", "5h", "--reason", "wall hack", "--admin", ADMIN]);
    assert.deepEqual([await live, await listen()], Array(2).fill(["banned", "wall hack", 5]));
    assert.equal(tab.errors.length, 1);
    assert.match(tab.errors[0], /banned: .*"wall hack", and ends at 20\d\d-/);
  },

  async "an isolated page plays, and sends from shared memory"(t) {
    await udpServer(t, 7777);
    await udpServer(t, 7778);
    const tab = await visit(t, [TAG, PLAYER], { web: { isolated: true } });
    await tab.playsOn();
    const seen = await tab.page.evaluate(async () => {
      const shared = new Uint8Array(new SharedArrayBuffer(2)).fill(7);
      return [crossOriginIsolated, ...(await globalThis.ask(tollbridge.open("127.0.0.1", 7778), shared))];
    });
    assert.deepEqual([seen, tab.errors], [[true, 7, 7], []]);
  },
});

for (const [name, start] of Object.entries(BROWSERS)) {
  test(`tollbridge.js in ${name}`, async (t) => {
    const flags = { client: ["-sMODULARIZE", "-sEXPORT_NAME=client"], player: [], "server-list": [] };
    const compileAll = () => Promise.all(Object.entries(flags).map(([name, more]) => compile(name, fixture(`${name}.c`), "-Wall", ...more)));
    [browser, files] = [await start(t), files ?? Object.assign({}, ...(await compileAll()))];
    for (const [name, body] of Object.entries(cases)) await t.test(name, { timeout: 90_000 }, body);
  });
}
