import assert from "node:assert/strict";
import { mkdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { BROWSERS, openPage } from "../support/browser.js";
import { join } from "../support/openarena.js";
import { inRepository, Program, run, until } from "../support/programs.js";
import { metric, sessions } from "../support/proxy.js";
import { watch } from "../support/visit.js";
import { Wire, WIRE_URL } from "../support/wire.js";

const EXAMPLE = inRepository("examples/openarena");
const SCREENSHOTS = inRepository("interop/.cache/screenshots");
const PAGE = `${WIRE_URL}?name=Visitor&width=400&height=300&fps=15`;

const serverLog = () => readFileSync(`${EXAMPLE}/.cache/server.log`, "utf8");

/** Has the page's player say something, until the native client has heard it and the page has had it back. */
async function chat(tab, native, word) {
  const [line, { keyboard }] = [new RegExp(`Visitor.*${word}`), tab.page];
  // The game reads keys once a frame, and opens its chat line only then.
  const frames = () => tab.page.evaluate(() => new Promise((resolve) => setTimeout(resolve, 400)));
  await tab.waitFor(`"${word}" at both players`, async () => {
    if (line.test(native.output)) return tab.lines.some((printed) => line.test(printed));
    await keyboard.press("t").then(frames);
    await keyboard.type(word).then(frames);
    await keyboard.press("Enter").then(frames).then(frames);
  });
}

test("the example's filter passes its tests", async () => {
  assert.match((await run(process.env.TOLLBRIDGE, ["test", `${EXAMPLE}/filter_test.lua`])).stdout, /[1-9]\d* passed/);
});

for (const [name, start] of Object.entries(BROWSERS)) {
  test(`OpenArena plays in ${name}, beside a native client`, async (t) => {
    const display = `:${(await new Program(t, "Xvfb", ["-displayfd", "1", "-screen", "0", "1024x768x24"]).prints(/^(\d+)$/m))[1]}`;
    const example = new Program(t, `${EXAMPLE}/play`, [], { BOTS: "0" });
    await example.prints(/Play at http:\/\/127.0.0.1:8348\//);
    const [native, wire] = [await join(t, 27961), await Wire.lay(t)];
    const tab = watch(await openPage(t, await start(t, { display }), { viewport: { width: 800, height: 600 } }));
    mkdirSync(SCREENSHOTS, { recursive: true });
    const playsOn = async (transport, word) => {
      await tab.movesTo(transport);
      await chat(tab, native, word);
      await tab.page.screenshot({ path: `${SCREENSHOTS}/${name}-${word}.png` });
    };

    await t.test("it joins by WebSocket, while UDP is blocked", async () => {
      wire.swallows.up = true;
      await tab.page.goto(PAGE);
      await native.prints(/Visitor.* entered the game/);
      await playsOn("websocket", "joined");
    });

    await t.test("it moves to WebTransport", async () => {
      wire.swallows.up = false;
      await playsOn("webtransport", "moved");
      assert.equal(await metric("dropped_packets_total"), 0);
    });

    for (const ping of [0, 300]) {
      await t.test(`with ${ping} ms of ping, it plays on through an outage of 6 s and a reset`, async () => {
        Object.assign(wire.delay, { tcp: ping / 2, udp: ping / 2 });
        const [mend, outage] = [await wire.cut(), sleep(6000)];
        await tab.waitFor("the page to notice", async () => (await tab.transport()) !== "webtransport");
        await outage.then(mend);
        await playsOn("webtransport", `outage${ping}`);

        const resumed = await metric("sessions_resumed_total");
        wire.reset();
        await until("the session to be resumed", async () => (await metric("sessions_resumed_total")) > resumed);
        await playsOn("webtransport", `reset${ping}`);
      });
    }

    await t.test("the server saw two players who never left, and the filter saw both", async () => {
      const players = (await sessions()).map(({ transport, tags }) => `${transport} ${tags.role}`);
      assert.deepEqual(players.sort(), ["udp player", "wt player"]);
      assert.deepEqual(serverLog().match(/Client(Connect|Disconnect)/g), ["ClientConnect", "ClientConnect"]);
      // What the server sends between a reset and the resume has nowhere to go.
      const away = await metric("dropped_packets_total", { reason: "client_away" });
      t.diagnostic(`${away} of ${await metric("packets_total")} packets came while the page was away`);
      assert.deepEqual([await metric("dropped_packets_total"), await metric("script_errors_total")], [away, 0]);
    });
  });
}
