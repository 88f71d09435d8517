/* global counter */
import assert from "node:assert/strict";
import { test } from "node:test";

import { BROWSERS } from "../support/browser.js";
import { certificate, TAG } from "../support/games.js";
import { play } from "../support/openarena.js";
import { portWatcher } from "../support/peers.js";
import { fixture, run, until } from "../support/programs.js";
import { metric, sessions, startProxy } from "../support/proxy.js";
import { visit, WS, WT } from "../support/visit.js";

const upgrade = async () => JSON.parse((await run(process.env.TOLLBRIDGE, ["upgrade", "--json"])).stdout);

test("an OpenArena match plays through three upgrades", async (t) => {
  const route = { listen: "udp://127.0.0.1:27961", upstream: "udp://127.0.0.1:27960", decoder: "quake3", scripts: [fixture("quake3.lua")] };
  const proxy = await startProxy(t, { game: route });
  const { server, client } = await play(t, 27961);
  const [before] = await sessions();
  for (let round = 0; round < 3; round++) {
    assert.equal((await upgrade()).sessions, 1);
    for (const from of ["client", "server"]) {
      await until(`play to go on from the ${from}`, async () => (await metric("packets_total", { from })) >= 20);
    }
    assert.deepEqual([await metric("link_lost_packets_total"), await metric("dropped_packets_total")], [0, 0]);
  }
  const [after] = await sessions();
  assert.deepEqual([after.id, after.provisional], [before.id, false]);
  assert.equal(proxy.output.match(/client sent gameplay/g).length, 1);
  assert.doesNotMatch(server.output + client.output, /fixing up a translated port|ClientDisconnect|timed out/);
});

const PAGES = {
  websocket: async () => ({ route: { listen: "wss://127.0.0.1:8348", tls: await certificate() }, url: "https://127.0.0.1:8348/" }),
  webtransport: () => ({ route: { listen: [WS, WT] } }),
};

for (const [name, start] of Object.entries(BROWSERS)) {
  test(`a page plays through two upgrades, in ${name}`, async (t) => {
    const browser = await start(t);
    for (const [transport, settings] of Object.entries(PAGES)) {
      await t.test(transport, async (t) => {
        const ports = await portWatcher(t, 7777);
        const tab = await visit(t, browser, { tags: [TAG, "<script>count()</script>"], ...(await settings()) });
        await tab.movesTo(transport);
        for (let round = 0; round < 2; round++) {
          await upgrade();
          await until("the page to resume", () => metric("sessions_resumed_total"));
          await tab.movesTo(transport);
          await tab.countsOn();
        }
        const { sent, echoed } = await tab.page.evaluate(() => ({ sent: counter.sent, echoed: counter.echoed }));
        t.diagnostic(`${echoed.length} of ${sent} datagrams have come back`);
        assert.deepEqual([ports.size, (await sessions()).length, new Set(echoed).size], [1, 1, echoed.length]);
      });
    }
  });
}
