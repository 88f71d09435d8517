/* global location, tollbridge */

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";

import { BROWSERS, openPage } from "../support/browser.js";
import { RECEIVED, SENT, startChatFilter } from "../support/carried.js";
import { certificate, compile, game, html, site, TAG } from "../support/games.js";
import { fixture, inRepository, Program, run, scratch, until } from "../support/programs.js";
import { metric, startProxy } from "../support/proxy.js";
import { watch } from "../support/visit.js";

const ENET = inRepository("interop/.cache/enet");
const SOURCES = ["callbacks", "host", "list", "packet", "peer", "protocol", "unix"].map((name) => `${ENET}/${name}.c`);
const ROUNDS = 60;

const WAYS = {
  wss: { listen: ["wss://127.0.0.1:8348"], page: "https://127.0.0.1:8348/", transport: "websocket" },
  // With no `tls`, the proxy makes a certificate, and the script trusts it by its hash.
  wt: { listen: ["ws://127.0.0.1:8348", "wt://127.0.0.1:4433"], page: "http://127.0.0.1:8348/", transport: "webtransport" },
};

const compileWithEnet = (name, source) => compile(name, fixture(source), ...SOURCES, `-I${ENET}/include`, "-DHAS_FCNTL", "-DHAS_SOCKLEN_T");
const clientBuild = compileWithEnet("enet", "enet-client.c");

test("unmodified ENet, built with Emscripten, plays against a native server", async (t) => {
  const native = join(scratch(), "enet-server");
  const [build, tls] = await Promise.all([
    clientBuild,
    certificate(),
    run("cc", [fixture("enet-server.c"), "-Wall", "-o", native, "-lenet"]),
  ]);
  const web = site({ ...build, "index.html": html(TAG, game("enet", "127.0.0.1", 7777, ROUNDS)) });

  for (const [name, start] of Object.entries(BROWSERS)) {
    const browser = await start(t);
    for (const [scheme, way] of Object.entries(WAYS)) {
      await t.test(`in ${name}, over ${scheme}`, async (t) => {
        const server = new Program(t, native, ["7777"]);
        await server.prints(/listening/);
        const route = { listen: way.listen, upstream: "path", allow: ["udp://127.0.0.1:7777"], web };
        await startProxy(t, { game: { ...route, ...(scheme === "wss" && { tls }) } });
        const { page, lines, errors, movesTo } = watch(await openPage(t, browser, { ignoreHTTPSErrors: true }));
        await page.goto(way.page);

        await movesTo(way.transport);
        await until("the game to end", () => lines.length + errors.length > 0);
        assert.deepEqual([lines, errors], [[`DONE after ${ROUNDS} echoes`], []]);
        await server.prints(/left, largest datagram 1400\n/);
      });
    }
  }
});

test("an ENet host and client, both built with Emscripten, talk between tabs in a room", async (t) => {
  const files = { ...(await clientBuild), ...(await compileWithEnet("host", "enet-server.c")) };
  const guest = `<script>var Module = { arguments: [location.search.slice(1), "7777", "${ROUNDS}"] }</script><script src="enet.js"></script>`;
  const web = site({ ...files, "index.html": html(TAG, game("host", 7777)), "guest.html": html(TAG, guest) });
  await startProxy(t, { party: { listen: WAYS.wt.listen, upstream: "lan", web } });

  const [chromium, firefox] = await Promise.all(Object.values(BROWSERS).map(async (start) => watch(await openPage(t, await start(t)))));
  for (const [host, client] of [[chromium, firefox], [firefox, chromium]]) {
    await host.page.goto(WAYS.wt.page);
    await host.says("listening");
    await client.page.goto(await host.page.evaluate(() => `${location.origin}/guest.html?${tollbridge.lan.address}${location.hash}`));
    await client.says(`DONE after ${ROUNDS} echoes`);
    await host.says("left");
  }
  assert.deepEqual([chromium.errors, firefox.errors], [[], []]);
});

test("a message filter sees each of ENet's split messages once, and stops none, on a lossy link", async (t) => {
  const MESSAGES = 300;
  const [server, client, script] = ["enet-server", "enet-burst", "count.lua"].map((name) => join(scratch(), name));
  await Promise.all([
    run("cc", [fixture("enet-server.c"), "-Wall", "-o", server, "-lenet"]),
    run("cc", [fixture("enet-burst.c"), "-Wall", "-o", client, "-lenet"]),
  ]);
  writeFileSync(script, "function on_message() end");
  await new Program(t, server, ["7777"]).prints(/listening/);
  await startProxy(t, {
    game: {
      listen: "udp://127.0.0.1:7778",
      upstream: "udp://127.0.0.1:7777",
      decoder: "enet",
      scripts: script,
      impair: { client: { loss: "3%" } },
      clients: { shared: ["127.0.0.1"] },
      limits: { packets_per_second: "off" },
    },
  });

  const { stdout } = await run(client, ["7778", String(MESSAGES)]);
  assert.equal(stdout, `DONE after ${MESSAGES} echoes\n`);
  assert.equal(await metric("messages_total", { from: "client", message: "reliable" }), MESSAGES);
  t.diagnostic(`${await metric("dropped_packets_total", { reason: "malformed" })} packets had to wait for room`);
});

test("ENet takes a packet in which a schema has changed one message and removed another", async (t) => {
  const [server, client] = ["enet-server", "enet-chat"].map((name) => join(scratch(), name));
  await Promise.all([server, client].map((it) => run("cc", [fixture(`${basename(it)}.c`), "-Wall", "-o", it, "-lenet"])));
  await new Program(t, server, ["7777"]).prints(/listening/);
  await startChatFilter(t, "enet");
  const { stdout } = await run(client, ["7778", ...SENT]);
  assert.equal(stdout, RECEIVED.map((it) => `[${it}]\n`).join(""));
});
