import assert from "node:assert/strict";
import { test } from "node:test";
import { minify } from "terser";

import { BROWSERS } from "../support/browser.js";
import { compileWith, EMSCRIPTENS, TAG, tagWith } from "../support/games.js";
import { tcpServer, udpServer } from "../support/peers.js";
import { fixture } from "../support/programs.js";
import { visit, WS } from "../support/visit.js";

const SCRIPT = '<script src="game.js"></script>';
const START = "<script>game()</script>";
const IMPORT = '<script type="module">import game from "./game.js"; game()</script>';
const [MODULARIZE, THREADS] = [["-sMODULARIZE", "-sEXPORT_NAME=game"], ["-pthread", "-sPROXY_TO_PTHREAD"]];

/** The flags of each kind of build, and the tags that start it. `-O3` shortens the names of imports. */
const BUILDS = {
  plain: [["-O0"], SCRIPT],
  optimised: [["-O3"], SCRIPT],
  MODULARIZE: [["-O3", ...MODULARIZE], SCRIPT + START],
  "ES module": [["-O3", ...MODULARIZE, "-sEXPORT_ES6"], IMPORT],
  PROXY_TO_PTHREAD: [["-O3", ...THREADS], SCRIPT],
  "MODULARIZE with PROXY_TO_PTHREAD": [["-O3", ...MODULARIZE, ...THREADS], SCRIPT + START],
};

const compiled = new Map();

/** Compiles each build once, for both browsers. */
function build(version, flags, source = "sockets.c") {
  const key = [version, source, ...flags].join(" ");
  if (!compiled.has(key)) compiled.set(key, compileWith(version, "game.js", fixture(source), "-Wall", ...flags));
  return compiled.get(key);
}

async function startServers(t) {
  await udpServer(t, 7777, () => "by datagram");
  await tcpServer(t, 28900, (socket) => socket.once("data", () => socket.write("by stream")));
}

const messagesOf = (tab) => [...tab.lines, ...tab.errors].filter((line) => line.startsWith("tollbridge:"));
const hearsBoth = (tab) => Promise.all([tab.says("udp answered by datagram"), tab.says("tcp answered by stream")]);
const withUrl = (url) => `<script>var Module = { websocket: { url: "${url}" } }</script>`;

/** Games that the script cannot help: their flags, their tags, and what the one message has to say. */
const HELPLESS = {
  "loaded first": [["-O3"], [SCRIPT, TAG], /Move the tollbridge.js tag above/],
  "loaded first, as a module": [
    ["-O3", ...MODULARIZE],
    [SCRIPT, `<script>game({ printErr() {} }).catch(() => {}).finally(() => document.head.append(Object.assign(document.createElement("script"), { src: "tollbridge.js" })))</script>`],
    /Move the tollbridge.js tag above/,
  ],
  "has a URL of its own": [["-O3"], [TAG, withUrl(`${WS}/udp/127.0.0.1/7777`), SCRIPT], /Remove Module.websocket/],
  "was linked with a subprotocol": [["-O3", "-sWEBSOCKET_SUBPROTOCOL=game"], [TAG, SCRIPT], /-sWEBSOCKET_SUBPROTOCOL/],
  "went through Closure with threads": [["-O3", "--closure=1", ...THREADS], [TAG, SCRIPT], /Link without --closure$/],
  "went through Closure, and has a URL of its own": [["-O3", "--closure=1"], [TAG, withUrl(`${WS}/udp/127.0.0.1/7777`), SCRIPT], /Remove Module.websocket/],
  "runs in a worker": [["-O3"], [TAG, '<script>new Worker("game.js")</script>'], /-sPROXY_TO_PTHREAD/],
};

async function checkBuilds(t, browser) {
  await t.test("the tag alone serves every kind of build", async (t) => {
    for (const version of Object.keys(EMSCRIPTENS)) {
      for (const [name, [flags, tags]] of Object.entries(BUILDS)) {
        await t.test(`Emscripten ${version}, ${name}`, async (t) => {
          await startServers(t);
          const route = { web: { isolated: flags.includes("-pthread") } };
          const tab = await visit(t, browser, { tags: [TAG, tags], files: await build(version, flags), route });
          await hearsBoth(tab);
          assert.deepEqual([messagesOf(tab), tab.errors], [[], []]);
        });
      }
    }

    await t.test("Emscripten 4, with threads, after a bundler has renamed its functions", async (t) => {
      await startServers(t);
      const files = { ...(await build(4, BUILDS["MODULARIZE with PROXY_TO_PTHREAD"][0])) };
      files["game.js"] = (await minify(String(files["game.js"]))).code;
      assert.doesNotMatch(files["game.js"], /syscall_/);
      await hearsBoth(await visit(t, browser, { tags: [TAG, SCRIPT, START], files, route: { web: { isolated: true } } }));
    });
  });

  await t.test("a game that the script cannot help is told what to change", async (t) => {
    await startServers(t);
    for (const [name, [flags, tags, advice]] of Object.entries(HELPLESS)) {
      await t.test(`it ${name}`, async (t) => {
        const route = { web: { isolated: flags.includes("-pthread") } };
        const tab = await visit(t, browser, { tags, files: await build(4, flags), route });
        await tab.says("tollbridge:");
        assert.deepEqual(messagesOf(tab).map((message) => advice.test(message) || message), [true]);
      });
    }

    await t.test("it has a URL that replaces its servers", async (t) => {
      const tab = await visit(t, browser, { tags: [TAG, withUrl("ws://127.0.0.1:7779/"), SCRIPT], files: await build(4, ["-O3"]) });
      await tab.waitFor("the advice", () => tab.errors.some((error) => /asked for 127.0.0.1:7777, so remove Module.websocket.url/.test(error)));
    });

    for (const [name, tag] of Object.entries({ "it went through Closure": TAG, "that advice works": tagWith("data-tcp-ports=28900") })) {
      await t.test(name, async (t) => {
        const tab = await visit(t, browser, { tags: [tag, SCRIPT], files: await build(4, ["-O3", "--closure=1"]) });
        await (tag === TAG ? tab.says("udp answered") : hearsBoth(tab));
        assert.deepEqual(tab.starting("tollbridge:").map((message) => message.includes("data-tcp-ports")), tag === TAG ? [true] : []);
      });
    }
  });

  await t.test("the page's other objects and WebAssembly are left alone", async (t) => {
    await startServers(t);
    const tab = await visit(t, browser, { tags: [TAG, SCRIPT], files: await build(4, ["-O3"]) });
    await hearsBoth(tab);
    const seen = await tab.page.evaluate(async () => {
      const empty = Uint8Array.of(0, 0x61, 0x73, 0x6d, 1, 0, 0, 0);
      const awkward = Object.defineProperty({}, "unready", { enumerable: true, get: () => [][0].name });
      const { instance } = await WebAssembly.instantiate(empty, { awkward });
      return ["sock" in {}, instance instanceof WebAssembly.Instance];
    });
    assert.deepEqual(seen, [false, true]);
  });
}

for (const [name, start] of Object.entries(BROWSERS)) test(`in ${name}`, async (t) => checkBuilds(t, await start(t)));

test("the manual's socket limits are those of Emscripten 4", async (t) => {
  await udpServer(t, 7777, (_, { reply }) => (reply(""), "end"));
  const tab = await visit(t, await BROWSERS.Chromium(t), { tags: [TAG, SCRIPT], files: await build(4, ["-O2"], "limits.c") });
  await tab.says("first datagram");
  assert.deepEqual(tab.lines, [
    "blocking recv: Resource temporarily unavailable",
    "poll: yes",
    "select: yes",
    "select on descriptor 64: 0",
    "SO_BROADCAST: Protocol not available",
    "SO_REUSEADDR: Protocol not available",
    "listen: Not supported",
    "a name's address: 172.29.1.0",
    "first datagram: 3 bytes",
  ]);
});
