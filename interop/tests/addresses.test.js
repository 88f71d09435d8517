import assert from "node:assert/strict";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { test } from "node:test";
import WebSocket, { WebSocketServer } from "ws";

import { ask, connect, udpServer } from "../support/peers.js";
import { fixture, Program, run, scratch, until } from "../support/programs.js";
import { ADMIN, metric, sessions, startProxy } from "../support/proxy.js";

const startNginx = (t) =>
  new Program(t, "nginx", ["-p", scratch(), "-c", fixture("nginx-addresses.conf"), "-e", "stderr"]);

test("nginx names the client by X-Forwarded-For and by a PROXY header", async (t) => {
  await udpServer(t, 7777);
  const route = { upstream: "udp://127.0.0.1:7777", trusted_proxies: "127.0.0.1" };
  const proxy = await startProxy(t, {
    http: { ...route, listen: "ws://127.0.0.1:8348" },
    stream: { ...route, listen: "ws://127.0.0.1:8349", proxy_protocol: { accept: true } },
  });
  startNginx(t);
  for (const [name, port] of Object.entries({ http: 8080, stream: 8081 })) {
    const liar = { localAddress: "127.0.1.1", headers: { "X-Forwarded-For": "127.0.6.66" } };
    const client = await until("nginx to listen", () => connect(t, `ws://127.0.0.1:${port}`, liar));
    assert.equal(await ask(client, "hello"), "hello");
    await proxy.prints(new RegExp(`session opened.*route="?${name}\\b.*client=127\\.0\\.1\\.1:`));
  }
});

test("an IPv6 player keeps their address through an nginx that listens on IPv4", async (t) => {
  await udpServer(t, 7777);
  const trusting = { trusted_proxies: "127.0.0.1" };
  const proxy = await startProxy(t, {
    near: { ...trusting, listen: "ws://127.0.0.1:8348", upstream: "ws://127.0.0.1:8083", proxy_protocol: { send: "v2" } },
    far: { ...trusting, listen: "ws://127.0.0.1:8349", upstream: "udp://127.0.0.1:7777", proxy_protocol: { accept: true } },
  });
  startNginx(t);
  const headers = { "X-Forwarded-For": "2001:db8::1" };
  const client = await until("nginx to listen", () => connect(t, "ws://127.0.0.1:8348", { headers }));
  assert.equal(await ask(client, "hello"), "hello");
  await proxy.prints(/session opened.*route="?far\b.*client=\[2001:db8::1\]:/);
});

test("a WebSocket server's login works through nginx and the proxy", async (t) => {
  const server = new WebSocketServer({ host: "127.0.0.1", port: 7001, verifyClient: ({ req }) => req.headers.cookie === "id=1" });
  t.after(() => server.close());
  server.on("headers", (headers) => headers.push("Set-Cookie: seen=1"));
  server.on("connection", (socket, { url, headers }) => socket.send(`${url} ${headers["x-forwarded-for"]}`));
  await startProxy(t, { game: { listen: "ws://127.0.0.1:8348/play", upstream: "ws://127.0.0.1:7001/rooms", trusted_proxies: "127.0.0.1" } });
  startNginx(t);
  const dial = (cookie) =>
    new WebSocket("ws://127.0.0.1:8080/play/7?name=Bob&token=x", { localAddress: "127.0.1.1", headers: { cookie, "X-Forwarded-For": "127.0.6.66" } });
  const [[response], [message]] = await until("nginx to answer", () => {
    const client = dial("id=1");
    t.after(() => client.terminate());
    return Promise.all([once(client, "upgrade"), once(client, "message")]);
  });
  assert.deepEqual(response.headers["set-cookie"], ["seen=1"]);
  assert.equal(String(message), "/rooms/7?name=Bob 127.0.1.1");
  await assert.rejects(once(dial("id=2"), "open"), /401/);
});

test("nginx names a UDP player once, who cannot take another name even when banned", async (t) => {
  const received = await udpServer(t, 7777);
  const route = { upstream: "udp://127.0.0.1:7777", trusted_proxies: "127.0.0.1", proxy_protocol: { accept: "once" } };
  await startProxy(t, { game: { ...route, listen: "udp://127.0.0.1:8350" } });
  startNginx(t);
  const player = createSocket("udp4");
  t.after(() => player.close());
  await once(player.bind(0, "127.0.1.1"), "listening");
  const send = (data) => player.send(data, 8082, "127.0.0.1");
  const echo = async (data) => {
    send(data);
    for (;;) {
      const [reply] = await once(player, "message", { signal: AbortSignal.timeout(30_000) });
      if (reply.equals(data)) return;
    }
  };
  await until("nginx to listen", () => (send("hello"), received.length));
  assert.equal(String(received[0]), "hello");

  const forgeries = [
    Buffer.from("PROXY TCP4 127.0.6.66 127.0.0.1 1 2\r\nforged"),
    Buffer.from("\r\n\r\n\0\r\nQUIT\n\x21\x12\0\x0c\x7f\0\x06\x42\x7f\0\0\x01\0\x01\0\x02forged"),
  ];
  for (const forgery of forgeries) await echo(forgery);
  assert.deepEqual((await sessions()).map((it) => it.client), [`127.0.1.1:${player.address().port}`]);

  const ban = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ address: "127.0.1.1" }) };
  assert.ok((await fetch(`http://${ADMIN}/api/v1/bans`, ban)).ok);
  await until("the session to end", async () => (await metric("sessions_active")) === 0);
  forgeries.forEach(send);
  await until("the player to be refused", () => metric("sessions_refused_total", { reason: "banned" }));
  assert.equal(await metric("sessions_total"), 1);
});

test("nginx reads both versions of our header, with either family of client", async (t) => {
  const route = (send) => ({
    listen: `ws://127.0.0.1:8348/${send}`,
    upstream: "tcp://127.0.0.1:7000",
    trusted_proxies: "127.0.0.1",
    proxy_protocol: { send },
  });
  await startProxy(t, { v1: route("v1"), v2: route("v2") });
  startNginx(t);
  for (const version of ["v1", "v2"]) {
    for (const [client, seen] of Object.entries({ "127.0.1.1:1": "127.0.1.1 1", "[2001:db8::1]:2": "2001:db8::1 2" })) {
      const greeting = () =>
        once(new WebSocket(`ws://127.0.0.1:8348/${version}`, { headers: { "X-Forwarded-For": client } }), "message");
      const [message] = await until("nginx to answer", greeting);
      assert.equal(String(message), seen);
    }
  }
});

test("a local route makes a range of either family fit for source", async (t) => {
  const source = ["198.18.0.0/16", "2001:2::/64"];
  for (const range of source) await run("ip", ["route", "add", "local", range, "dev", "lo"]);
  for (const [family, host] of Object.entries({ udp4: "127.0.0.1", udp6: "::1" })) {
    const server = createSocket(family);
    server.on("message", (_, { address, port }) => server.send(address, port, address));
    await once(server.bind(7777, host), "listening");
    t.after(() => server.close());
  }
  const route = (path, host) => ({ listen: `ws://127.0.0.1:8348/${path}`, upstream: `udp://${host}:7777`, source });
  await startProxy(t, { four: route("four", "127.0.0.1"), six: route("six", "[::1]") });
  assert.match(await ask(await connect(t, "ws://127.0.0.1:8348/four"), "who"), /^198\.18\./);
  assert.match(await ask(await connect(t, "ws://127.0.0.1:8348/six"), "who"), /^2001:2::/);
});
