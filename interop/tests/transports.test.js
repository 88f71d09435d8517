/* global tollbridge, counter, addEventListener */
import assert from "node:assert/strict";
import { createHash, randomBytes, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { BROWSERS } from "../support/browser.js";
import { certificate, TAG, tagWith } from "../support/games.js";
import { portWatcher, tcpServer, udpServer } from "../support/peers.js";
import { fixture, run, until } from "../support/programs.js";
import { metric, sessions, startProxy } from "../support/proxy.js";
import { assertNothingLost, fixed, visit, WS, WT } from "../support/visit.js";
import { Wire, WIRE_URL } from "../support/wire.js";

const COUNT = "<script>count()</script>";
const ROUTES = { path: {}, fixed: fixed("udp://127.0.0.1:7777") };

let browser;

/** Opens a page that sends numbered datagrams, through a wire, to a route with both transports. */
async function play(t, { route, tags = [TAG, COUNT], ...options } = {}) {
  const tab = await visit(t, browser, { tags, route: { listen: [WS, WT], ...route }, url: WIRE_URL, ...options });
  return { ...tab, playsOn: tab.countsOn };
}

async function assertOneSession(ports) {
  assert.deepEqual([ports.size, await metric("sessions_total"), await metric("dropped_packets_total")], [1, 1, 0]);
}

const cases = {};

for (const [name, delay] of Object.entries({ "300 ms of ping": { tcp: 150, udp: 150 }, "UDP alone delayed by 150 ms each way": { udp: 150 } })) {
  cases[`with ${name}, the game starts on WebSocket and moves to WebTransport without a loss`] = async (t) => {
    const [ports, wire] = [await portWatcher(t, 7777), await Wire.lay(t, delay)];
    wire.swallows.up = true;
    const tab = await play(t);
    await tab.playsOn();
    assert.equal(await tab.transport(), "websocket");
    wire.swallows.up = false;
    await tab.movesTo("webtransport");
    await tab.playsOn();
    await assertNothingLost(tab);
    await assertOneSession(ports);
    assert.equal(await metric("sessions_resumed_total"), 0);
  };
}

for (const [name, route] of Object.entries(ROUTES)) {
  cases[`after the whole link was out for 6 s, the game is on WebTransport again, on a ${name} route`] = async (t) => {
    const [ports, wire] = [await portWatcher(t, 7777), await Wire.lay(t)];
    const tab = await play(t, { route });
    await tab.movesTo("webtransport");
    const [mend, outage] = [await wire.cut(), sleep(6000)];
    await tab.waitFor("the page to notice", async () => (await tab.transport()) === null);
    await outage.then(mend);
    await tab.movesTo("webtransport");
    await tab.playsOn();
    await assertOneSession(ports);
    assert.deepEqual(tab.starting("tollbridge").map((line) => line.split(": ")[2]), ["the game is on WebSocket, without WebTransport", "WebTransport works now, and carries the game"]);
  };
}

for (const way of ["up", "down"]) {
  cases[`while UDP is lost on the way ${way} the game is on WebSocket, and a stream outlives both moves`] = async (t) => {
    const [ports, wire] = [await portWatcher(t, 7777), await Wire.lay(t)];
    await tcpServer(t, 28900, (socket) => socket.pipe(socket));
    const tab = await play(t, { tags: [tagWith("data-tcp-ports=28900"), COUNT] });
    await tab.page.evaluate(() => new Promise((resolve) => ((globalThis.stream = new WebSocket("ws://127.0.0.1:28900/", "binary")).onopen = () => resolve())));
    for (const transport of ["webtransport", "websocket", "webtransport"]) {
      wire.swallows[way] = transport === "websocket";
      await tab.waitFor(transport, async () => (await tab.transport()) === transport);
      await tab.playsOn();
      assert.equal(await tab.page.evaluate(async () => (await globalThis.ask(globalThis.stream, "echo")).data.byteLength), 4);
    }
    assert.deepEqual([ports.size, await metric("sessions_total"), await metric("sessions_resumed_total")], [1, 2, 0]);
  };
}

Object.assign(cases, {
  async "after a reset the session resumes and moves again, and no URL has its key"(t) {
    const [ports, wire, secret] = [await portWatcher(t, 7777), await Wire.lay(t, { tcp: 150, udp: 150 }), randomUUID()];
    const ticket = (await run(process.env.TOLLBRIDGE, ["ticket", "--single-use"], { env: { TOLLBRIDGE_TICKET_SECRET: secret } })).stdout.trim();
    const tab = await play(t, { tags: [TAG.replace(".js", `.js?ticket=${ticket}`), COUNT], route: { tickets: { secret } } });
    await tab.movesTo("webtransport");
    wire.reset();
    await until("the session to be resumed", () => metric("sessions_resumed_total"));
    await tab.movesTo("webtransport");
    await tab.playsOn();
    assert.deepEqual([ports.size, await metric("sessions_total"), await metric("dropped_packets_total", { reason: "unsolicited" })], [1, 1, 0]);
    const urls = [`ws://127.0.0.2:8348/?ticket=${ticket}&tollbridge=2`, "https://127.0.0.2:8348?tollbridge=2"];
    assert.deepEqual([...new Set(await tab.connections())], urls);
  },

  async "after a crash, the page trusts the certificate that the new proxy has made"(t) {
    await udpServer(t, 7777);
    const tab = await play(t, { route: ROUTES.fixed, url: "http://127.0.0.1:8348/" });
    await tab.movesTo("webtransport");
    await tab.proxy.stop("SIGKILL");
    await startProxy(t, { game: { listen: [WS, WT], ...ROUTES.fixed } });
    await tab.movesTo("webtransport");
    await tab.playsOn();
  },

  async "where UDP never gets through, the console says so once and the game stays on WebSocket"(t) {
    const [ports, wire] = [await portWatcher(t, 7777), await Wire.lay(t)];
    wire.swallows.up = true;
    const tab = await play(t);
    await tab.waitFor("a second attempt", () => wire.flows.size >= 2);
    await assertNothingLost(tab);
    await assertOneSession(ports);
    assert.deepEqual(tab.starting("tollbridge").map((line) => /on WebSocket.* UDP port 8348 is open$/.test(line) || line), [true]);
  },

  async "with a certificate from a private CA, the console names that as a cause"(t) {
    await udpServer(t, 7777);
    const route = { listen: [WS, WT], tls: await certificate() };
    const tab = await play(t, { route, url: "http://127.0.0.1:8348/" });
    await tab.says("tollbridge");
    assert.match(tab.starting("tollbridge")[0], /on WebSocket.* certificate is from a public CA/);
    await tab.playsOn();
  },

  async "with WebKit's faults, large datagrams and 20 MiB of TCP arrive"(t) {
    const download = randomBytes(20 << 20);
    await udpServer(t, 7777);
    await tcpServer(t, 28900, (socket) => socket.once("data", () => socket.end(download)));
    const tags = [tagWith("data-tcp-ports=28900"), "<script>count(3000)</script>"];
    const tab = await play(t, { tags, url: "http://127.0.0.1:8348/", preload: readFileSync(fixture("webkit.js"), "utf8") });
    await tab.movesTo("webtransport");
    await tab.playsOn();
    await assertNothingLost(tab);
    const { received } = await tab.page.evaluate(() => globalThis.exchange("ws://127.0.0.1:28900/", 1));
    assert.equal(received, createHash("sha256").update(download).digest("hex"));
    assert.equal(await tab.page.evaluate(() => globalThis.webTransportOptions.requireUnreliable), true);
  },

  async "on a link that loses a tenth of its UDP each way, the game stays on WebTransport and gets only whole datagrams"(t) {
    const wire = await Wire.lay(t);
    await udpServer(t, 7777);
    const tab = await play(t, { tags: [TAG, "<script>count(1500)</script>"] });
    await tab.movesTo("webtransport");
    wire.loss = 0.1;
    for (let round = 0; round < 2; round++) await tab.playsOn();
    assert.deepEqual(tab.starting("tollbridge"), []);
    // The new connection numbers its fragments from the start, and finds none of the old one's.
    wire.loss = 0;
    wire.reset();
    await until("the session to be resumed", () => metric("sessions_resumed_total"));
    await tab.movesTo("webtransport");
    for (let round = 0; round < 4; round++) await tab.playsOn();
    assert.equal(await tab.page.evaluate(() => counter.damaged), 0);
  },

  async "the last datagram before a close, and the one sent as the page is left, arrive"(t) {
    const received = await udpServer(t, 7777);
    const tab = await play(t, { url: "http://127.0.0.1:8348/" });
    await tab.movesTo("webtransport");
    await tab.page.evaluate(async () => {
      const [closed, left] = [0, 1].map(() => tollbridge.open("127.0.0.1", 7777));
      await Promise.all([closed, left].map((socket) => globalThis.ask(socket, new Uint8Array(4))));
      closed.send(new TextEncoder().encode("closing"));
      closed.close();
      for (const event of ["beforeunload", "pagehide"]) addEventListener(event, () => left.send(new TextEncoder().encode(event)));
    });
    await until("the first goodbye", () => received.map(String).includes("closing"));
    await tab.page.goto("about:blank");
    await until("the second goodbye", () => received.map(String).includes("beforeunload"));
    // Firefox has closed the connection by then.
    if (t.fullName.includes("Chromium")) await until("the third", () => received.map(String).includes("pagehide"));
  },

  async "leaving the page ends its session and opens no other"(t) {
    await udpServer(t, 7777);
    // While the next page is on its way, the game goes on sending.
    const slow = createServer((_, response) => setTimeout(() => response.end("elsewhere"), 500)).listen(8080, "127.0.0.1");
    t.after(() => (slow.closeAllConnections(), slow.close()));
    const tab = await play(t, { url: "http://127.0.0.1:8348/" });
    for (const [round, next] of ["http://127.0.0.1:8080/", "about:blank", "http://127.0.0.1:8348/nothing"].entries()) {
      if (round > 0) await tab.page.goto("http://127.0.0.1:8348/");
      await tab.playsOn();
      await tab.page.goto(next);
      await until("the session to end", async () => (await sessions()).length === 0);
    }
    assert.deepEqual([await metric("sessions_total"), await metric("sessions_closed_total", { reason: "client_closed" })], [3, 3]);
  },
});

for (const [name, start] of Object.entries(BROWSERS)) {
  test(`moving between transports, in ${name}`, async (t) => {
    browser = await start(t);
    for (const [name, body] of Object.entries(cases)) await t.test(name, { timeout: 90_000 }, body);
  });
}
