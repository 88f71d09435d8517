/* global ask, tollbridge */

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { BROWSERS, openPage } from "../support/browser.js";
import { compileWith, html, site, TAG, tagWith } from "../support/games.js";
import { udpServer } from "../support/peers.js";
import { fixture, scratch } from "../support/programs.js";
import { ADMIN, metric, startProxy } from "../support/proxy.js";
import { watch, WS, WT } from "../support/visit.js";
import { Wire, WIRE_URL } from "../support/wire.js";

const SITE = "http://127.0.0.1:8348/";
const ROLE = "{ arguments: [location.search.slice(1)] }";
const PLAIN = `<script>var Module = ${ROLE}</script><script src="game.js"></script>`;
const MODULE = `<script type="module">import game from "./game.js"; game(${ROLE})</script>`;
const THREADS = ["-pthread", "-sPROXY_TO_PTHREAD"];

/** Each build's Emscripten, flags and tags. Those with `-DTHOROUGH` are linked with tollbridge-lan.c. */
const BUILDS = {
  "Emscripten 3.1": [3.1, ["-O3"], PLAIN],
  "Emscripten 3.1, with the link file": [3.1, ["-DTHOROUGH"], PLAIN],
  "not optimised": [4, ["-O0"], PLAIN],
  "an ES module": [4, ["-O3", "-sMODULARIZE", "-sEXPORT_ES6"], MODULE],
  "with threads": [4, ["-O3", ...THREADS], PLAIN],
  "with threads and the link file": [4, ["-O3", "-DTHOROUGH", ...THREADS], PLAIN],
  "through Closure, with the link file": [4, ["-O3", "-DTHOROUGH", "--closure=1"], PLAIN],
};

function startParty(t, files, { isolated, ...route } = {}) {
  const web = { dir: site({ "index.html": html(TAG), ...files }), isolated };
  return startProxy(t, { party: { listen: [WS, WT], upstream: "lan", web, ...route } }, ADMIN, { workers: 4 });
}

async function enter(t, browser, url, preload = "") {
  const tab = watch(await openPage(t, browser, { preload: readFileSync(fixture("page-tools.js"), "utf8") + preload }));
  await tab.page.goto(url);
  const lan = () => tab.page.evaluate(() => tollbridge.lan.ready.then(() => ({ ...tollbridge.lan, ready: null })));
  return { ...tab, ...(await lan()), lan };
}

test("a C game is found by broadcast and joined by TCP, between Chromium and Firefox", async (t) => {
  const browsers = await Promise.all(Object.values(BROWSERS).map((start) => start(t)));
  const linkFile = join(scratch(), "tollbridge-lan.c");
  await t.test("the proxy serves the link file", async (t) => {
    await startParty(t);
    writeFileSync(linkFile, await (await fetch(`${SITE}tollbridge-lan.c`)).text());
    assert.match(readFileSync(linkFile, "utf8"), /^int getifaddrs/m);
  });

  for (const [name, [version, flags, tags]] of Object.entries(BUILDS)) {
    await t.test(name, async (t) => {
      const isLinked = flags.includes("-DTHOROUGH");
      const files = await compileWith(version, "game.js", fixture("lan.c"), "-Wall", ...flags, ...(isLinked ? [linkFile] : []));
      await startParty(t, { ...files, "index.html": html(TAG, tags) }, { isolated: flags.includes("-pthread") });
      // The browsers take turns to host.
      const host = await enter(t, browsers.reverse()[0], `${SITE}?host`);
      const guest = await enter(t, browsers[1], host.link.replace("?host", "?guest"));
      await host.says("the guest left");
      await guest.says("echoed");

      const own = ({ address }) => ["name", "socket", ...(isLinked ? ["interface"] : [])].map((way) => `own ${way} ${address}`);
      // Emscripten 3.1.6 logs each `getsockname`.
      const said = ({ lines }) => lines.filter((line) => !line.startsWith("__syscall"));
      assert.deepEqual([said(host), host.errors], [[...own(host), `accepted ${guest.address}`, "the guest left"], []]);
      assert.deepEqual([said(guest), guest.errors], [[...own(guest), `found ${host.address}:7777`, "echoed 400000"], []]);
    });
  }

  await t.test("a build that the tag alone cannot serve is told of the link file", async (t) => {
    const files = await compileWith(4, "game.js", fixture("lan.c"), "-O3", "--closure=1");
    await startParty(t, { ...files, "index.html": html(TAG, PLAIN) });
    const guest = await enter(t, browsers[0], `${SITE}?guest`);
    await guest.says("tollbridge:");
    assert.match(guest.starting("tollbridge:").join(), /Add tollbridge-lan\.c/);
  });
});

/** Has the page answer each datagram on port 7777 with its sender's address. */
const serve = ({ page }) =>
  page.evaluate(() => {
    const socket = tollbridge.open("255.255.255.255", 7777, { bind: 7777 });
    socket.onmessage = (_, from) => socket.send(new TextEncoder().encode(from.host), from);
  });

/** Broadcasts until an answer comes, and gives its sender and its text. */
const search = ({ page }, port = 7777) =>
  page.evaluate((port) => new Promise((resolve) => {
    const socket = tollbridge.open("255.255.255.255", port);
    const timer = setInterval(() => socket.send(Uint8Array.of(1)), 100);
    socket.onmessage = (bytes, from) => (clearInterval(timer), socket.close(), resolve([from.host, new TextDecoder().decode(bytes)]));
  }), port);

for (const [name, start] of Object.entries(BROWSERS)) {
  test(`a JavaScript game has a room, in ${name}`, async (t) => {
    const browser = await start(t);

    await t.test("the link leads into it, on any transport, and no other link does", async (t) => {
      const proxy = await startParty(t);
      const [host, stranger] = [await enter(t, browser, SITE), await enter(t, browser, SITE)];
      assert.match(host.link, new RegExp(`^${SITE}#room=${host.room}$`));
      const guest = await enter(t, browser, host.link, "delete globalThis.WebTransport");
      await Promise.all([serve(stranger), serve(host), host.movesTo("webtransport")]);
      assert.deepEqual(await search(guest), [host.address, guest.address]);
      assert.deepEqual([guest.members, (await stranger.lan()).members], [[host.address, guest.address], [stranger.address]]);

      await guest.page.goto("about:blank");
      await host.waitFor("the guest to leave", async () => (await host.lan()).members.length === 1);
      assert.ok(![proxy.output, ...(await host.connections())].join().includes(host.room));
    });

    await t.test("data-room fixes it, and a page that finds it full is told so and gets in later", async (t) => {
      await startParty(t, { "index.html": html(tagWith('data-room="lobby"')) }, { lan: { members: 1 } });
      const [first, second] = [await enter(t, browser, SITE), await enter(t, browser, SITE)];
      assert.deepEqual([first.link, first.error, second.address, second.error.reason], [SITE, null, null, "room_full"]);
      await first.page.goto("about:blank");
      await second.waitFor("a place", async () => (await second.lan()).id === first.id);
    });

    await t.test("a native server is found, under an address of the room's", async (t) => {
      await udpServer(t, 7778, () => "native");
      await startParty(t, {}, { lan: { servers: ["udp://127.0.0.1:7778"] } });
      const member = await enter(t, browser, SITE);
      const native = member.address.replace(/\d+$/, "201");
      assert.deepEqual(await search(member, 7778), [native, "native"]);
      assert.equal(await member.page.evaluate(async (host) => (await ask(tollbridge.open(host, 7778), Uint8Array.of(1))).length, native), 6);
    });

    await t.test("members keep their addresses over a broken connection, and over a restart of the proxy", async (t) => {
      const [proxy, wire] = [await startParty(t), await Wire.lay(t)];
      const host = await enter(t, browser, WIRE_URL);
      const guest = await enter(t, browser, host.link);
      await serve(host);
      wire.reset();
      await host.waitFor("both to resume", async () => (await metric("sessions_resumed_total")) === 2);
      assert.deepEqual(await search(guest), [host.address, guest.address]);

      await proxy.stop();
      await startParty(t);
      assert.deepEqual(await search(guest), [host.address, guest.address]);
    });
  });
}
