// A proxy that serves a page with the script tag, and a browser's tab on that page.
/* global counter, tollbridge */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { openPage } from "./browser.js";
import { html, site } from "./games.js";
import { fixture, until } from "./programs.js";
import { ADMIN, sessions, startProxy } from "./proxy.js";

export const [WS, WT] = ["ws://127.0.0.1:8348", "wt://127.0.0.1:8348"];
export const PATH = { upstream: "path", allow: ["udp://127.0.0.1:7777-7778", "tcp://127.0.0.1:28900"], framing: "raw" };

/** The keys that make a route of `visit` one to a single server. */
export const fixed = (upstream) => ({ upstream, allow: undefined, framing: undefined });

/** `route` overrides the keys of a `path` route. `url` is for a page that comes through something else. */
export async function visit(t, browser, { tags, files, route = {}, url = "http://127.0.0.1:8348/", preload = "" }) {
  const dir = site({ ...files, "index.html": html(...tags) });
  const proxy = await startProxy(t, { game: { listen: WS, ...PATH, ...route, web: { dir, ...route.web } } }, ADMIN, { workers: 4 });
  const tools = readFileSync(fixture("page-tools.js"), "utf8");
  const tab = await openPage(t, browser, { preload: tools + preload, ignoreHTTPSErrors: true });
  await tab.page.goto(url);
  return { proxy, ...watch(tab) };
}

/** Adds ways to wait for what the page says and does. */
export function watch(tab) {
  const starting = (word) => tab.lines.filter((line) => line.startsWith(word));
  const waitFor = (what, probe) =>
    until(what, probe).catch((error) => {
      throw new Error(`${error.message}. The page said:\n${[...tab.lines.slice(-20), ...tab.errors.slice(-20)].join("\n")}`, { cause: error });
    });
  const says = (word, count = 1) => waitFor(`"${word}" from the page`, () => starting(word).length >= count);
  const transport = () => tab.page.evaluate(() => tollbridge.transport);
  return {
    ...tab,
    starting,
    waitFor,
    says,
    transport,
    /** Waits on a timer of the page, so that its earlier timers have fired. */
    runsFor: (ms) => tab.page.evaluate((ms) => new Promise((resolve) => setTimeout(resolve, ms)), ms),
    /** The URLs of the script's own connections. */
    connections: () => tab.page.evaluate(() => globalThis.connections.filter((url) => url.includes("tollbridge="))),
    /** Until player.c has had more answers than can have been on their way. */
    playsOn: () => says("answers", starting("answers").length + 3),
    /** The same, for the page tools' `count`. */
    async countsOn() {
      const echoes = () => tab.page.evaluate(() => counter.echoed.length);
      const before = await echoes();
      await waitFor("more echoes", async () => (await echoes()) > before + 50);
    },
    /** Until the page and the proxy agree. */
    async movesTo(wanted) {
      const scheme = { websocket: "ws", webtransport: "wt", webrtc: "rtc" }[wanted];
      await waitFor(wanted, async () => (await transport()) === wanted && (await sessions()).some((it) => it.transport === scheme));
    },
  };
}

/** Stops the page's datagrams, and waits until each has come back once. */
export async function assertNothingLost(tab) {
  const sent = await tab.page.evaluate(() => (clearInterval(counter.timer), counter.sent));
  await tab.waitFor(`all ${sent} echoes`, () => tab.page.evaluate(() => counter.echoed.length >= counter.sent));
  assert.deepEqual(await tab.page.evaluate(() => counter.echoed.sort((a, b) => a - b)), [...Array(sent).keys()]);
}
