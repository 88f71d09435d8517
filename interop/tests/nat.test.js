import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";

import { openPage, startBrowser } from "../support/browser.js";
import { compile, game, html, site } from "../support/games.js";
import { DOOR, GAME, Party, timed } from "../support/homes.js";
import { chain, PUBLIC } from "../support/networks.js";
import { play } from "../support/openarena.js";
import { fixture, scratch, until } from "../support/programs.js";

const [KEEPS, RANDOM, BARE] = [{}, { random: true }, { firewall: false }];
/** 21 bytes, and UDP's header. */
const PUNCH = "udp length 29";

async function joined(t, nats, settings) {
  const party = await Party.build(t, nats, settings);
  await party.host();
  await party.join();
  return party;
}

async function outcomeIs(party, expected) {
  await until("the outcome of the punches", async () => Object.values(await party.punches()).some(Boolean));
  assert.deepEqual(await party.punches(), { direct: 0, relayed: 0, ...expected });
}

/** Puts a player in a game of OpenArena, and gives a function that waits for more of its packets to arrive, each way. */
async function playOpenArena(t, party) {
  const { server, client } = party;
  await play(t, DOOR, { server, client });
  const counts = [await server.count("game", "input", `udp dport ${GAME}`), await client.count("game", "input", `udp sport ${DOOR}`)];
  return async (packets) => {
    for (const [count, before] of await Promise.all(counts.map(async (count) => [count, await count()]))) {
      await until("play to go on", async () => (await count()) >= before + packets);
    }
  };
}

test("between NATs that keep ports, OpenArena plays direct and nothing more is relayed", async (t) => {
  const party = await joined(t, [KEEPS, KEEPS]);
  await timed(t, "from joined to direct", () => party.direct());
  const goesOn = await playOpenArena(t, party);
  const before = await party.relayedBytes();
  await goesOn(60);
  assert.deepEqual(await party.relayedBytes(), before);
  await outcomeIs(party, { direct: 1 });
});

test("between NATs that pick ports at random, OpenArena plays relayed", async (t) => {
  const party = await joined(t, [RANDOM, RANDOM]);
  const goesOn = await playOpenArena(t, party);
  await outcomeIs(party, { relayed: 1 });
  const before = await party.relayedBytes();
  await goesOn(60);
  for (const [side, bytes] of (await party.relayedBytes()).entries()) assert.ok(bytes > before[side] + 60 * 10);
  assert.deepEqual(new Set(party.paths), new Set([`relayed through ${PUBLIC}`]));
  await outcomeIs(party, { relayed: 1 });
});

test("a page in Chromium plays on a host behind NAT, through a route", async (t) => {
  const routes = { web: { listen: "ws://0.0.0.0:8080", upstream: "host://party" } };
  const party = await Party.build(t, [RANDOM, RANDOM], { routes });
  const [server, received] = [await party.server.socket("bind", GAME), []];
  server.on("message", (packet, from) => {
    received.push(String(packet));
    server.send(String(packet).toUpperCase(), from.port, from.address);
  });
  await party.host();

  // The last is too large for one QUIC datagram.
  const texts = ["hello", "ten bytes!", "x".repeat(1400)];
  const folder = site({
    ...(await compile("client", fixture("client.c"), "-sSINGLE_FILE")),
    "index.html": html(game("client", PUBLIC, 8080, "plain", ...texts)),
  });
  const chromium = join(scratch(), "chromium");
  writeFileSync(chromium, `#!/bin/sh\nexec nsenter ${party.client.entry} chromium-headless-shell "$@"\n`, { mode: 0o755 });
  const { page, lines, errors } = await openPage(t, await startBrowser(t, chromium));
  await page.goto(`file://${folder}/index.html`);

  await until("the answers", () => lines.includes("DONE") || errors.length > 0);
  assert.deepEqual(errors, []);
  assert.deepEqual(lines, [...texts.map((text) => `from ${PUBLIC}:8080 ${text.toUpperCase()}`), "DONE"]);
  assert.deepEqual(received, texts);
  assert.equal(await party.metric("packets_total", { route: "web", from: "server" }), texts.length);
});

describe("punches", { concurrency: true }, () => {
  test("routers with no firewall, which would remember an early punch, end up direct too", async (t) => {
    const party = await joined(t, [BARE, BARE]);
    await timed(t, "from joined to direct", () => party.direct());
    assert.equal(await (await party.echoGame(t)).lost(), 0);
    await outcomeIs(party, { direct: 1 });
  });

  for (const [whose, nats] of Object.entries({ host: [RANDOM, KEEPS], player: [KEEPS, RANDOM] })) {
    test(`if only the ${whose}'s NAT picks ports at random, the punches end and the game is relayed`, async (t) => {
      const party = await Party.build(t, nats);
      const { server, client } = party;
      const toward = (from, to) => from.count("peer", "output", `ip daddr ${to.home.router.address}`);
      const counts = [await toward(server, client), await toward(client, server)];
      await party.host();
      await party.join();
      const echo = await party.echoGame(t);
      await outcomeIs(party, { relayed: 1 });
      await until("the path to be printed again", () => party.paths.length > 1);

      assert.deepEqual(new Set(party.paths), new Set([`relayed through ${PUBLIC}`]));
      assert.equal(await echo.lost(), 0);
      for (const count of counts) assertFew(await count());
      await outcomeIs(party, { relayed: 1 });
    });
  }

  test("peers behind one NAT meet on their network, and punch no other", async (t) => {
    const party = await Party.build(t, [KEEPS]);
    const { server, client } = party;
    // Each also has an address on a network that the other is not on.
    await server.ip("address add 192.168.70.2/24 dev lan");
    await client.ip("address add 192.168.80.2/24 dev lan");
    const watch = async (machine, peer) => {
      const outside = machine.home.router.address;
      return {
        punches: await machine.count("punches", "output", `ip daddr ${outside} ${PUNCH}`),
        outside: await machine.count("outside", "output", `ip daddr ${outside}`),
        strays: await machine.count("strays", "output", `oifname lan ip daddr != { ${PUBLIC}, ${outside}, ${peer.address} }`),
      };
    };
    const watches = [await watch(server, client), await watch(client, server)];
    await party.host();
    await party.join();
    await timed(t, "from joined to direct", () => party.takes(`direct to ${server.address}`));

    const echo = await party.echoGame(t);
    await echo.goesOn();
    const before = await party.relayedBytes();
    await echo.goesOn(150);
    assert.deepEqual(await party.relayedBytes(), before);
    await outcomeIs(party, { direct: 1 });
    for (const { punches, outside, strays } of watches) {
      assertFew(await punches());
      assert.equal(await outside(), await punches());
      assert.equal(await strays(), 0);
    }

    (await client.socket("bind", 0, "0.0.0.0")).send("a stray", GAME, "192.168.70.2");
    await until("the counter to show that it sees a stray", async () => (await watches[1].strays()) === 1);
  });

  test("coturn's STUN client learns its outside address", async (t) => {
    const { client } = await Party.build(t, [RANDOM]);
    const printed = await client.run("turnutils_stunclient", ["-p", "3478", PUBLIC]);
    const [, address, port] = /UDP reflexive addr: ([\d.]+):(\d+)/.exec(printed) ?? assert.fail(printed);
    assert.equal(address, client.home.router.address);
    const mappings = await client.home.router.run("conntrack", ["--dump", "--proto", "udp"]);
    assert.match(mappings, new RegExp(`dst=${address} sport=3478 dport=${port} `));
  });
});

function assertFew(punches) {
  assert.ok(punches >= 1 && punches <= 8, `${punches} punches`);
}

describe("50 MB of TCP cross a line that loses 5% each way", () => {
  const data = randomBytes(50_000_000);
  const sha256 = (chunks) => chunks.reduce((hash, chunk) => hash.update(chunk), createHash("sha256")).digest("hex");

  /** Connects the player to the game, and gives the two ends once a byte has gone each way. */
  async function connect(t, party, listener, ...address) {
    const accepted = once(listener, "connection", { signal: AbortSignal.timeout(60_000) });
    const player = await party.client.socket("connect", ...address);
    player.write("?");
    const [server] = await accepted;
    t.after(() => server.destroy());
    await once(server, "data");
    server.write("!");
    await once(player, "data");
    return [player.pause(), server.pause()];
  }

  async function assertArrives(t, socket, losses) {
    await timed(t, "transfer", async () => assert.equal(sha256(await socket.toArray()), sha256([data])));
    const lost = await losses();
    t.diagnostic(`packets lost, up and down: ${lost.join(", ")}`);
    assert.ok(Math.min(...lost) > 0 && Math.max(...lost) > 1000);
  }

  test("through join, on a connection that starts relayed and turns direct", { timeout: 120_000 }, async (t) => {
    const party = await Party.build(t, [KEEPS, KEEPS]);
    const listener = await party.server.socket("listen", GAME);
    await party.host("tcp");
    await party.join("tcp");
    // A path that is found and then cut can be given back at any moment. The punches would not wait.
    await party.direct();
    const lift = await party.internet.cut();
    await party.relayed();

    const losses = await party.internet.lose(party.server.home, 5);
    const [player, server] = await connect(t, party, listener, DOOR);
    const relayed = async () => (await party.relayedBytes())[1];
    server.end(data);
    await Promise.all([
      assertArrives(t, player, losses),
      until("a megabyte to be relayed", async () => (await relayed()) > 1_000_000).then(lift),
    ]);
    await party.direct();
    assert.ok((await relayed()) < data.length / 2);
  });

  test("through a route", { timeout: 120_000 }, async (t) => {
    const routes = { files: { listen: "tcp://0.0.0.0:7777", upstream: "host://party" } };
    const party = await Party.build(t, [RANDOM, RANDOM], { routes });
    const listener = await party.server.socket("listen", GAME);
    await party.host("tcp");
    const losses = await party.internet.lose(party.server.home, 5);
    const [player, server] = await connect(t, party, listener, 7777, PUBLIC);
    player.end(data);
    await assertArrives(t, server, losses);
  });
});

describe("breaks", { concurrency: true }, () => {
  async function restart(t, party, signal, meanwhile) {
    await party.proxy.stop(signal);
    await meanwhile?.();
    assert.equal(await party.open(), party.fingerprint);
    await timed(t, "from ready to registered", () => party.registered(2));
    assert.deepEqual((await party.games()).map(({ name }) => name), ["party"]);
  }

  for (const signal of ["SIGTERM", "SIGKILL"]) {
    test(`a direct game loses no packet to a restart by ${signal}`, async (t) => {
      const party = await joined(t, [KEEPS, KEEPS]);
      await party.direct();
      const echo = await party.echoGame(t);
      await echo.goesOn();
      // Twenty seconds of play outlast every time-out toward the rendezvous.
      await restart(t, party, signal, () => echo.goesOn(1000));
      await until("the player to be counted", async () => (await party.games())[0].players === 1);
      assert.equal(await echo.lost(), 0);

      // The relay is there again to fall back on.
      await party.internet.cut();
      await party.relayed();
      await echo.goesOn();
      assert.equal(echo.ports.size, 1);
    });

    test(`a relayed game goes on from the same port after a restart by ${signal}`, async (t) => {
      const party = await joined(t, [RANDOM, RANDOM]);
      const echo = await party.echoGame(t);
      await outcomeIs(party, { relayed: 1 });
      await echo.goesOn();
      await restart(t, party, signal);
      await echo.goesOn();
      t.diagnostic(`packets lost, at 50 a second: ${await echo.lost()}`);
      assert.equal(echo.ports.size, 1);
    });
  }

  test("a direct game goes on when another host takes its name after a restart", async (t) => {
    const party = await joined(t, [KEEPS, KEEPS]);
    const { hosting, server, internet } = party;
    await party.direct();
    const echo = await party.echoGame(t);
    await echo.goesOn();

    const lift = await server.table("away", chain("input", `ip saddr ${PUBLIC} drop`));
    await party.proxy.stop();
    await party.open();
    await party.host("udp", await (await internet.home()).plugIn());
    await lift();
    await hosting.prints(/another host has this name/);
    await echo.goesOn(500);
    assert.equal(await echo.lost(), 0);
    assert.equal(echo.ports.size, 1);
    await party.direct();
  });

  test("a direct path that is cut gives way to the relay, and is taken again", async (t) => {
    const party = await joined(t, [KEEPS, KEEPS]);
    await party.direct();
    const echo = await party.echoGame(t);
    await echo.goesOn();

    const lift = await party.internet.cut();
    await timed(t, "from cut to relayed", () => party.relayed());
    await echo.goesOn();
    const lost = await echo.lost();
    t.diagnostic(`packets lost, at 50 a second: ${lost}`);
    await lift();
    await timed(t, "from lifted to direct", () => party.direct());
    await echo.goesOn(100);
    const before = await party.relayedBytes();
    assert.equal(await echo.lost(), lost, "the way back costs no packet");
    assert.deepEqual(await party.relayedBytes(), before);
    assert.equal(echo.ports.size, 1);
    await outcomeIs(party, { direct: 1 });
  });

  for (const [what, nat, change] of [
    ["forgets its mappings", RANDOM, "forget"],
    ["gets a new address", KEEPS, "renumber"],
  ]) {
    test(`a host whose NAT ${what} registers again, for old players and new`, async (t) => {
      const party = await joined(t, [nat, nat]);
      const outcome = nat.random ? "relayed" : "direct";
      const echo = await party.echoGame(t);
      await outcomeIs(party, { [outcome]: 1 });
      await echo.goesOn();

      await party.server.home[change]();
      await timed(t, "from the change to play", () => echo.goesOn(1));
      await party.registered(2);
      await party[outcome]();
      assert.equal(echo.ports.size, 1);

      await party.joining.stop();
      await party.join();
      await party[outcome]();
      await echo.goesOn();
    });
  }
});
