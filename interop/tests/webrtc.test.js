/* global counter, tollbridge */

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { cleanup } from "node-datachannel";

import { BROWSERS } from "../support/browser.js";
import { openByWebRtc } from "../support/datachannel.js";
import { TAG, tagWith } from "../support/games.js";
import { addInterface, INTERFACE } from "../support/networks.js";
import { portWatcher, udpServer } from "../support/peers.js";
import { run, until } from "../support/programs.js";
import { ADMIN, metric, sessions, startCommand, startProxy } from "../support/proxy.js";
import { assertNothingLost, fixed, visit, WS } from "../support/visit.js";
import { Wire } from "../support/wire.js";

const RTC = "rtc://127.0.0.1:8348";
const SERVER = "udp://127.0.0.1:7777";

await addInterface();
after(cleanup);

/** The page is on plain HTTP and not on loopback. The wire maps its address to the proxy's, as a container's port mapping does. */
async function play(t, browser, { delay, route, tags = [TAG, "<script>count()</script>"], ...options } = {}) {
  const [ports, wire] = [await portWatcher(t, 7777), await Wire.lay(t, delay, INTERFACE)];
  const tab = await visit(t, browser, { tags, route: { listen: [WS, RTC], origins: "*", ...route }, url: `http://${INTERFACE}:8348/`, ...options });
  return { ...tab, ports, wire };
}

const cases = {
  async "with 300 ms of ping, the game moves to WebRTC without a loss, and the proxy measures the link"(t, browser) {
    const tab = await play(t, browser, { delay: { tcp: 150, udp: 150 } });
    await tab.movesTo("webrtc");
    await tab.countsOn();
    await until("the ping", async () => (await sessions())[0].link.client.rtt >= 0.3);
    await assertNothingLost(tab);
    assert.deepEqual([tab.ports.size, await metric("sessions_total"), await metric("dropped_packets_total")], [1, 1, 0]);
    assert.deepEqual([tab.starting("tollbridge"), tab.errors], [[], []]);
  },

  async "while UDP is blocked the game is on WebSocket, and no large datagram comes twice or damaged"(t, browser) {
    const tab = await play(t, browser, { tags: [TAG, "<script>count(3000)</script>"] });
    for (const transport of ["webrtc", "websocket", "webrtc"]) {
      tab.wire.swallows.up = tab.wire.swallows.down = transport === "websocket";
      await tab.movesTo(transport);
      await tab.countsOn();
    }
    const { echoed, damaged } = await tab.page.evaluate(() => counter);
    assert.deepEqual([new Set(echoed).size, damaged, tab.ports.size, await metric("sessions_total")], [echoed.length, 0, 1, 1]);
  },

  async "after a reset of the WebSocket, and after an upgrade, the session resumes and moves again"(t, browser) {
    const tab = await play(t, browser, { route: fixed(SERVER) });
    await tab.movesTo("webrtc");
    for (const interrupt of [() => tab.wire.reset(), () => run(process.env.TOLLBRIDGE, ["upgrade"])]) {
      await interrupt();
      await until("the session to be resumed", () => metric("sessions_resumed_total"));
      await tab.movesTo("webrtc");
      await tab.countsOn();
    }
    assert.equal(tab.ports.size, 1);
  },

  async "WebTransport is preferred, the page can choose, and WebRTC takes over where only it gets through"(t, browser) {
    const route = { listen: [WS, "wt://127.0.0.1:8348", `rtc://${INTERFACE}:4434`], origins: "*" };
    const [ports, wire] = [await portWatcher(t, 7777), await Wire.lay(t)];
    const tab = await visit(t, browser, { tags: [TAG, "<script>count()</script>"], route, url: "http://127.0.0.2:8348/" });
    await tab.movesTo("webtransport");
    for (const transport of ["websocket", "webrtc"]) {
      await tab.page.evaluate((transport) => (tollbridge.transports = [transport]), transport);
      await tab.movesTo(transport);
    }
    wire.swallows.up = true;
    await tab.page.evaluate(() => (tollbridge.transports = ["webtransport", "webrtc"]));
    await tab.waitFor("an attempt at WebTransport", () => wire.flows.size >= 2);
    await tab.movesTo("webrtc");
    await tab.countsOn();
    assert.equal(ports.size, 1);
  },

  async "data-transports narrows the choice, for a page on the proxy's own host"(t, browser) {
    await udpServer(t, 7777);
    const route = { listen: [WS, "wt://127.0.0.1:8348", "rtc://0.0.0.0:4434"] };
    const tab = await visit(t, browser, { tags: [tagWith('data-transports="WebRTC"'), "<script>count()</script>"], route });
    await tab.movesTo("webrtc");
    assert.deepEqual(await tab.connections(), ["ws://127.0.0.1:8348/?tollbridge=2"]);
  },

  async "the members of a room reach each other over it"(t, browser) {
    const listen = '<script>tollbridge.open("255.255.255.255", 7777, { bind: 7777 }).onmessage = (_, from) => console.log("heard", from.host)</script>';
    const tab = await play(t, browser, { route: fixed("lan"), tags: [TAG, listen] });
    const guest = await tab.page.evaluate(() => {
      const frame = Object.assign(globalThis.document.createElement("iframe"), { src: `?guest${globalThis.location.hash}` });
      return new Promise((resolve) => globalThis.document.documentElement.append(Object.assign(frame, { onload: () => resolve(frame.contentWindow.tollbridge.lan.ready.then(() => frame.contentWindow.tollbridge.lan.address)) })));
    });
    await until("both to move", async () => (await sessions()).filter(({ transport }) => transport === "rtc").length === 2);
    await tab.page.evaluate(() => globalThis[0].tollbridge.open(tollbridge.lan.address, 7777).send(Uint8Array.of(1)));
    await tab.says(`heard ${guest}`);
  },
};

for (const [name, start] of Object.entries(BROWSERS)) {
  test(`WebRTC in ${name}`, async (t) => {
    const browser = await start(t);
    for (const [title, check] of Object.entries(cases)) await t.test(title, (t) => check(t, browser));
  });
}

test("libdatachannel exchanges datagrams by the documented signalling", async (t) => {
  const [url, received] = [`ws://${INTERFACE}:8348`, []];
  await udpServer(t, 7777);
  await startCommand(t, ["relay", url, SERVER, "--listen", "rtc://0.0.0.0:4434"]);
  const client = await openByWebRtc(url, (data) => received.push(String(data)));
  t.after(client.close);
  await until("the move", async () => (await sessions())[0].transport === "rtc");
  ["one", "", "three"].forEach(client.send);
  await until("the echoes", () => received.length === 3);
  assert.deepEqual(received.sort(), ["", "one", "three"]);

  await t.test("a certificate that is not the offer's is refused", async () => {
    const editOffer = (sdp) => sdp.replace(/(fingerprint:sha-256 )\S+/, `$1${Array(32).fill("00").join(":")}`);
    await assert.rejects(openByWebRtc(url, () => {}, { editOffer }), /the connection is/);
  });

  await t.test("a kick closes the channel", async () => {
    const { id } = (await sessions()).find(({ transport }) => transport === "rtc");
    await fetch(`http://${ADMIN}/api/v1/sessions/${id}`, { method: "DELETE" });
    await until("the channel to close", () => !client.isOpen());
  });
});

test("routes share a port, on any worker", async (t) => {
  const route = (port) => ({ listen: [`ws://${INTERFACE}:8348/${port}`, "rtc://[::]:4434"], upstream: `udp://127.0.0.1:${port}` });
  await Promise.all([7777, 7778].map((port) => udpServer(t, port, () => String(port))));
  await startProxy(t, { one: route(7777), two: route(7778) }, ADMIN, { workers: 4 });
  for (const port of Array(4).fill([7777, 7778]).flat()) {
    let answer;
    const client = await openByWebRtc(`ws://${INTERFACE}:8348/${port}`, (data) => (answer = String(data)));
    t.after(client.close);
    assert.equal(await until("an answer", () => (client.send("which?"), answer)), String(port));
  }
});
