import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import {
  api, becomes, blockDirectPaths, echoes, echoGame, figure, GAME, GAME_PORT, games, JOIN, player, ROUTE, routeToHost, startRendezvous,
} from "../support/hosting.js";
import { ask, connect, portWatcher, tcpServer, udpServer } from "../support/peers.js";
import { fixture, run, scratch, until } from "../support/programs.js";
import { metric, sessions } from "../support/proxy.js";

const UNLIMITED = { packets_per_second: "off", provisional_bytes_per_second: "off" };
const MIB = 1024 * 1024;

const numbered = (number, length) => createHash("shake128", { outputLength: length }).update(String(number)).digest();
const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");
const players = async () => (await games()).map((game) => game.players);

/** How many of these local ports some process still has a socket on. */
async function held(protocol, ports) {
  const { stdout } = await run("ss", ["--all", "--numeric", "--processes", `--${protocol}`]);
  return [...ports].filter((port) => new RegExp(`:${port} +\\S+ +users:`).test(stdout)).length;
}

/** Hosts the game, and gives the URL of one way to it: a route's scheme, "direct" or "relayed". */
async function wayIn(t, protocol, way) {
  const rendezvous = await startRendezvous(t, { limits: { bytes_per_second: "off" } }, routeToHost({ limits: UNLIMITED }));
  await rendezvous.host(GAME[protocol]);
  if (way in ROUTE) return ROUTE[way];
  if (way === "relayed") await blockDirectPaths(t);
  const join = await rendezvous.join(JOIN[protocol]);
  await join.prints(new RegExp(`^${way} `, "m"));
  return join.url;
}

/** Gives a TCP player whole packets, each behind two bytes of length. */
function framed(socket) {
  let unread = Buffer.alloc(0);
  socket.removeAllListeners("newListener");
  socket.send = (packet) => socket.write(Buffer.concat([Buffer.of(packet.length >> 8, packet.length & 255), packet]));
  return socket.on("data", (data) => {
    unread = Buffer.concat([unread, data]);
    while (unread.length >= 2 && unread.length >= 2 + unread.readUInt16BE()) {
      const end = 2 + unread.readUInt16BE();
      socket.emit("message", unread.subarray(2, end));
      unread = unread.subarray(end);
    }
  });
}

describe("a UDP game's packets arrive whole, and once", () => {
  for (const way of ["udp", "tcp", "ws", "direct", "relayed"]) {
    test(way, async (t) => {
      const received = await echoGame(t, "udp");
      const socket = await player(t, await wayIn(t, "udp", way));
      if (way === "tcp") framed(socket);
      const packets = Array.from({ length: 1000 }, (_, number) => numbered(number, 1 + Math.round((number * 1399) / 999)));
      for (let first = 0; first < packets.length; first += 10) await echoes(socket, packets.slice(first, first + 10));
      const odd = [0, 0, 9000, 65_507, 0, 1].map((length) => numbered(0, length));
      for (const packet of odd) await echoes(socket, [packet]);
      assert.deepEqual(received.map(sha256).sort(), [...packets, ...odd].map(sha256).sort());
      assert.equal((await figure('relayed_bytes_total{from="client"}')) > 700_000, way === "relayed");
      assert.equal((await figure('relayed_bytes_total{from="server"}')) > 700_000, way === "relayed");
    });
  }
});

describe("a TCP game", () => {
  test("gets a UDP player's packets framed, and a WebSocket's as they are", async (t) => {
    const heard = [];
    await tcpServer(t, GAME_PORT, (socket) => socket.on("data", (data) => heard.push(String(data))).pipe(socket));
    assert.equal(await ask(await player(t, await wayIn(t, "tcp", "udp")), "hello"), "hello");
    assert.equal(await ask(await player(t, ROUTE.ws), "again"), "again");
    assert.equal(heard.join(""), "\0\x05helloagain");
  });

  for (const way of ["tcp", "direct", "relayed"]) {
    test(`${way}: speaks first, and answers after the player has shut its side`, async (t) => {
      await tcpServer(t, GAME_PORT, (socket) => {
        const hash = createHash("sha256");
        socket.allowHalfOpen = true;
        socket.on("data", (data) => hash.update(data)).on("end", () => socket.end(hash.digest("hex")));
        socket.write("welcome");
      });
      const socket = await player(t, await wayIn(t, "tcp", way));
      assert.equal(String(await once(socket, "data")), "welcome");
      socket.end(numbered(0, MIB));
      assert.equal((await socket.toArray()).join(""), sha256(numbered(0, MIB)));
    });

    test(`${way}: is held back by a slow reader, who loses nothing`, async (t) => {
      const sent = createHash("sha256");
      let [game, written] = [null, 0];
      const flood = () => {
        const chunk = numbered(written, 65_536);
        written += chunk.length;
        sent.update(chunk);
        game.write(chunk, (error) => error || game.writableEnded || flood());
      };
      await tcpServer(t, GAME_PORT, (socket) => ((game = socket), flood()));
      const socket = await player(t, await wayIn(t, "tcp", way));
      await until("the game to be held back", async () => {
        const before = written;
        await sleep(300);
        return written > 64 * MIB || (written > 0 && written === before);
      });
      assert.ok(written <= 64 * MIB, "the game is never held back");
      game.end();
      const read = createHash("sha256");
      for await (const chunk of socket) await sleep(1, read.update(chunk));
      assert.equal(read.digest("hex"), sent.digest("hex"));
    });
  }

  test("that is down refuses players until it is up", async (t) => {
    const rendezvous = await startRendezvous(t, {}, routeToHost());
    await rendezvous.host(GAME.tcp);
    await rendezvous.join(JOIN.tcp);
    await assert.rejects(connect(t, ROUTE.ws), /503/);
    assert.equal(await metric("upstream_errors_total", { reason: "upstream_refused" }), 1);
    const turnedAway = (await player(t, JOIN.tcp)).resume();
    await until("join to hang up", () => turnedAway.destroyed);
    await becomes(players, [0]);
    await echoGame(t, "tcp");
    for (const url of [ROUTE.ws, JOIN.tcp]) assert.equal(await ask(await player(t, url), "up?"), "up?");
  });
});

describe("each player has a socket of their own, until they go", () => {
  /** A game that echoes and never hangs up. Gives the ports of its players. */
  async function stubbornGame(t, protocol) {
    if (protocol === "udp") return portWatcher(t, GAME_PORT);
    const ports = new Set();
    await tcpServer(t, GAME_PORT, (socket) => {
      ports.add(socket.remotePort);
      socket.allowHalfOpen = true;
      socket.pipe(socket, { end: false });
    });
    return ports;
  }

  for (const protocol of ["udp", "tcp"]) {
    test(protocol, async (t) => {
      const ports = await stubbornGame(t, protocol);
      const rendezvous = await startRendezvous(t, {}, routeToHost());
      await rendezvous.host(GAME[protocol]);
      const [staying, leaving] = [await rendezvous.join(JOIN[protocol]), await rendezvous.join(`${protocol}://127.0.0.1:0`)];
      const urls = [ROUTE.ws, ROUTE.ws, ROUTE[protocol], ROUTE[protocol], leaving.url, staying.url, staying.url];
      const sockets = [];
      for (const url of urls) sockets.push(await player(t, url));
      for (const round of ["first", "second"]) {
        for (const [number, socket] of sockets.entries()) assert.equal(await ask(socket, `${round} ${number}`), `${round} ${number}`);
      }
      const remain = (count) => becomes(async () => [await held(protocol, ports), ...(await players())], [count, count]);
      assert.equal(ports.size, 7);
      await remain(7);

      // Each goes in another way: a close, two kicks, the route's `idle`, the end of a join and, on TCP, a reset.
      const live = await sessions();
      sockets[0].close();
      for (const transport of ["ws", protocol]) await api(`sessions/${live.find((it) => it.transport === transport).id}`, "DELETE");
      await becomes(async () => (await sessions()).length, 1);
      await rendezvous.reload({}, routeToHost({ limits: { idle: "200ms" } }));
      await leaving.stop();
      if (protocol === "tcp") sockets[5].resetAndDestroy();
      await remain(protocol === "tcp" ? 1 : 2);
      assert.equal(await ask(sockets[6], "still here"), "still here");
    });
  }

  test("one join brings 64 at most, and those at one address 128", async (t) => {
    const ports = await portWatcher(t, GAME_PORT);
    const rendezvous = await startRendezvous(t, {}, routeToHost());
    await rendezvous.host();
    const routed = await player(t, ROUTE.udp);
    for (const [room, total] of [[64, 65], [64, 129], [0, 129]]) {
      const { url } = await rendezvous.join("udp://127.0.0.1:0");
      for (let count = 0; count < room; count++) await ask(await player(t, url), "in");
      (await player(t, url)).send("one too many");
      for (let round = 0; round < 50; round++) await ask(routed, "by the route");
      await becomes(players, [total]);
      assert.equal(ports.size, total);
    }
  });
});

test("a route's script, limits, metrics and capture apply, and a join passes none of them", async (t) => {
  const [received, dir] = [await echoGame(t, "udp"), scratch()];
  const settings = { scripts: [fixture("trouble.lua")], limits: { sessions: 1 }, capture: { dir } };
  const rendezvous = await startRendezvous(t, {}, routeToHost(settings));
  await rendezvous.host();
  const socket = await player(t, ROUTE.ws);
  socket.send(Buffer.from("drop"));
  assert.equal(await ask(socket, "hello"), "hello");
  assert.deepEqual(received.map(String), ["hello"]);
  await assert.rejects(connect(t, ROUTE.ws), /503/);
  assert.equal(await ask(await player(t, (await rendezvous.join()).url), "drop"), "drop");

  const counts = () =>
    Promise.all([
      metric("bytes_total", { from: "client" }),
      metric("bytes_total", { from: "server" }),
      metric("dropped_packets_total", { reason: "asked" }),
      metric("sessions_refused_total", { reason: "session_limit" }),
    ]);
  await becomes(counts, [5, 5, 1, 1]);
  await rendezvous.proxy.stop();
  const fields = ["-T", "fields", "-e", "udp.payload", "-e", "frame.comment"];
  const { stdout } = await run("sh", ["-c", 'tshark -r "$0"/*.pcapng "$@"', dir, ...fields]);
  const frames = [...stdout.matchAll(/^(\w+)\t.*?from=(\w+) verdict=(\w+)/gm)];
  assert.deepEqual(
    frames.map(([, payload, from, verdict]) => `${Buffer.from(payload, "hex")} ${from} ${verdict}`),
    ["drop client drop", "hello client pass", "hello server pass"],
  );
});

test("a route refuses players before its host comes, and after it leaves", async (t) => {
  await echoGame(t, "udp");
  const rendezvous = await startRendezvous(t, {}, routeToHost());
  const refusals = () => metric("sessions_refused_total", { reason: "upstream_unregistered" });
  await assert.rejects(connect(t, ROUTE.ws), /503/);
  assert.equal(await refusals(), 1);

  const host = await rendezvous.host(GAME.udp, { name: "PARTY" });
  const socket = await player(t, ROUTE.ws);
  assert.equal(await ask(socket, "hello"), "hello");
  await host.stop();
  await socket.closed;
  await assert.rejects(connect(t, ROUTE.ws), /503/);
  assert.equal(await refusals(), 2);
  (await player(t, ROUTE.udp)).send("anyone?");
  await becomes(() => metric("upstream_errors_total", { reason: "upstream_unregistered" }), 3);
});

test("in a list of hosts, a new session takes the one with the fewest players", async (t) => {
  const rendezvous = await startRendezvous(t, {}, routeToHost({ upstream: ["host://absent", "host://blue", "host://red"] }));
  const hosts = {};
  for (const [name, port] of Object.entries({ blue: GAME_PORT, red: GAME_PORT + 1 })) {
    await udpServer(t, port, () => name);
    hosts[name] = await rendezvous.host(`udp://127.0.0.1:${port}`, { name });
  }
  const enter = async (count, url = ROUTE.ws) => {
    const names = [];
    while (names.length < count) names.push(await ask(await player(t, url), "who?"));
    return names.sort();
  };
  await enter(2, (await rendezvous.join(JOIN.udp, { name: "blue" })).url);
  await becomes(players, [2, 0]);
  assert.deepEqual(await enter(2), ["red", "red"]);
  assert.deepEqual(await enter(4), ["blue", "blue", "red", "red"]);
  await hosts.red.stop();
  await becomes(players, [4]);
  assert.deepEqual(await enter(2), ["blue", "blue"]);
});
