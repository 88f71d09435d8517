/* global document */

import assert from "node:assert/strict";
import { mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { BROWSERS, openPage, SMALL_VIEWPORT, startFirefox, startThrottlingChromium } from "../support/browser.js";
import { addInterface, chain, INTERFACE } from "../support/networks.js";
import { join } from "../support/openarena.js";
import { Player } from "../support/party.js";
import { inRepository, Program, run, until } from "../support/programs.js";
import { metric, sessions } from "../support/proxy.js";
import { watch } from "../support/visit.js";
import { Wire, WIRE_URL } from "../support/wire.js";

const EXAMPLE = inRepository("examples/openarena");
const CAPTURES = `${EXAMPLE}/.cache/captures`;
const SCREENSHOTS = inRepository("interop/.cache/screenshots");
const QUERY = "?name=Visitor&width=320&height=240&fps=10";

mkdirSync(SCREENSHOTS, { recursive: true });
await addInterface();

const serverLog = () => readFileSync(`${EXAMPLE}/.cache/server.log`, "utf8");

const startDisplay = async (t) => `:${(await new Program(t, "Xvfb", ["-displayfd", "1", "-screen", "0", "1024x768x24"]).prints(/^(\d+)$/m))[1]}`;

/** Has the page's player say something, until it is in the text that `heard` gives and the page has had it back. */
async function chat(tab, heard, word) {
  const [line, { keyboard }] = [new RegExp(`Visitor.*${word}`), tab.page];
  // The game reads keys once a frame, and opens its chat line only then.
  const frames = () => tab.runsFor(400);
  await tab.waitFor(`"${word}" at both players`, async () => {
    if (line.test(heard())) return tab.lines.some((printed) => line.test(printed));
    await keyboard.press("t").then(frames);
    await keyboard.type(word).then(frames);
    await keyboard.press("Enter").then(frames).then(frames);
  });
}

test("the example's scripts pass their tests", async () => {
  assert.match((await run(process.env.TOLLBRIDGE, ["test", `${EXAMPLE}/filter_test.lua`, `${EXAMPLE}/search_test.lua`])).stdout, /[1-9]\d* passed/);
});

for (const [name, start] of Object.entries(BROWSERS)) {
  test(`OpenArena plays in ${name}, beside a native client`, async (t) => {
    const display = await startDisplay(t);
    const example = new Program(t, `${EXAMPLE}/play`, [], { BOTS: "0" });
    await example.prints(/Play at http:\/\/127.0.0.1:8348\//);
    const [native, wire] = [await join(t, 27961), await Wire.lay(t)];
    const preload = "delete globalThis.RTCPeerConnection";
    const tab = watch(await openPage(t, await start(t, { display }), { viewport: SMALL_VIEWPORT, preload }));
    const playsOn = async (transport, word) => {
      await tab.movesTo(transport);
      await chat(tab, () => native.output, word);
      await tab.page.screenshot({ path: `${SCREENSHOTS}/${name}-${word}.png` });
    };

    await t.test("it joins by WebSocket, while UDP is blocked", async () => {
      wire.swallows.up = true;
      await tab.page.goto(WIRE_URL + QUERY);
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

  test(`OpenArena plays over WebRTC in ${name}, from a plain HTTP page that is not on loopback`, async (t) => {
    const example = new Program(t, `${EXAMPLE}/play`, [], { BOTS: "0", ADDRESS: INTERFACE });
    const [, url] = await example.prints(/Play at (\S+),/);
    const tab = watch(await openPage(t, await start(t, { display: await startDisplay(t) }), { viewport: SMALL_VIEWPORT }));
    await tab.page.goto(url + QUERY);
    await tab.waitFor("the game", () => tab.lines.some((line) => /Visitor.* entered the game/.test(line)));
    t.after(() => run("nft", ["flush ruleset"]));
    for (const [step, transport] of ["webrtc", "websocket", "webrtc"].entries()) {
      await run("nft", [transport === "webrtc" ? "flush ruleset" : `table ip block {\n${chain("input", "udp dport 4434 drop", "udp sport 4434 drop")}\n}`]);
      await tab.movesTo(transport);
      await chat(tab, serverLog, `step${step}`);
    }
    await tab.page.screenshot({ path: `${SCREENSHOTS}/${name}-webrtc.png` });
    assert.deepEqual([serverLog().match(/Client(Connect|Disconnect)/g), await metric("dropped_packets_total")], [["ClientConnect"], 0]);
  });
}

test("at a LAN party one tab hosts OpenArena, and others find it by the game's search", async (t) => {
  rmSync(CAPTURES, { recursive: true, force: true });
  const example = new Program(t, `${EXAMPLE}/play`, ["lan"], { BOTS: "0", MEMBERS: "3", CAPTURE: "always" });
  const [, url] = await example.prints(/Play at (\S+),/);
  // Each has a screen of its own, so that neither window covers the other.
  const [chromium, firefox] = await Promise.all([startThrottlingChromium, startFirefox].map(async (start) => start(t, { display: await startDisplay(t) })));
  const shoot = ({ page, name }, what) => page.screenshot({ path: `${SCREENSHOTS}/party-${name}-${what}.png` });

  const ann = await Player.arrive(t, chromium, url, "Ann");
  const link = await ann.text("link");
  assert.match(link, /^http:\/\/127.0.0.1:8348\/#room=[0-9a-f]{32}$/);
  await ann.host();
  const guests = await Promise.all([Player.arrive(t, chromium, link, "Bob"), Player.arrive(t, firefox, link, "Cy")]);
  const [bob, cy] = guests;
  const native = ann.address.replace(/\d+$/, "201");

  await t.test("the guests find the host and the native server, and play while the host's tab is hidden", async () => {
    await Promise.all(guests.map(async (guest) => {
      await guest.search([ann.address, native]);
      await shoot(guest, "search");
      await guest.join(0);
    }));
    for (const speaker of guests) {
      await speaker.command("say hello");
      for (const player of [ann, bob, cy]) await player.waitFor("the chat", () => player.starting(speaker.name).some((line) => line.includes("hello")));
      await shoot(speaker, "game");
    }
    assert.ok(await ann.page.evaluate(() => document.hidden));
  });

  await t.test("the page shows the members, and tells a fourth that the room is full", async (t) => {
    assert.deepEqual((await cy.text("members")).match(/[\d.]{7,}/g).sort(), [ann, bob, cy].map(({ address }) => address).sort());
    const { page, waitFor } = watch(await openPage(t, chromium));
    // The panel does not need the game.
    await page.setRequestInterception(true);
    page.on("request", (request) => /\.(pk3|wasm)$/.test(request.url()) || request.continue());
    await page.goto(link, { waitUntil: "domcontentloaded" });
    await waitFor("the error", () => page.$eval("#members", ({ textContent }) => textContent.startsWith("The room is full")));
  });

  await t.test("a guest leaves for the native server", async () => {
    await ann.prints(/Cy.* disconnected/, () => cy.command("disconnect"));
    await cy.search([ann.address, native]);
    await cy.join(1);
    assert.match(serverLog(), /ClientUserinfoChanged: 0 n\\Cy\\/);
  });

  await t.test("the scripts dropped nothing of the game's, and the capture shows a LAN with two servers", async () => {
    const dropped = (reason) => metric("dropped_packets_total", { reason });
    assert.deepEqual([await dropped("command"), await dropped("oversize"), await metric("script_errors_total")], [0, 0, 0]);
    await example.stop();
    const joins = [[ann, bob], [ann, cy], [{ address: native }, cy]].map((pair) => pair.map(({ address }) => address).join(" ")).sort();
    const distinct = (lines) => [...new Set(lines)].sort();

    const [file] = readdirSync(CAPTURES).map((name) => `${CAPTURES}/${name}`);
    const { stdout } = await run(process.env.TOLLBRIDGE, ["inspect", file, "--json"], { maxBuffer: 2 ** 28 });
    const packets = stdout.trim().split("\n").map((line) => JSON.parse(line));
    const welcomes = packets.filter(({ decoded }) => decoded?.messages[0]?.name === "connectResponse");
    assert.deepEqual(distinct(welcomes.map(({ src, dst }) => `${src} ${dst}`.replaceAll(":27960", ""))), joins);
    // Only a client's packet has a qport.
    const hasQport = ({ address }) =>
      distinct(packets.filter(({ src, decoded }) => src === `${address}:27960` && decoded?.kind === "opaque").map(({ decoded }) => "qport" in decoded));
    assert.deepEqual([ann, bob, cy].map(hasQport), [[false], [true], [true]]);

    const seen = await run("tshark", ["-r", file, "-Y", 'quake3 && frame contains "connectResponse"', "-T", "fields", "-E", "separator=/s", "-e", "ip.src", "-e", "ip.dst"]);
    assert.deepEqual(distinct(seen.stdout.trim().split("\n")), joins);
  });
});
