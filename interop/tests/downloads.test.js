// Real games fetch over 20 MB from their real servers, through a route with default limits.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { before, test } from "node:test";

import { clientSettings, serverSettings } from "../support/minetest.js";
import { serve, startClient } from "../support/openarena.js";
import { Program, run, scratch, until } from "../support/programs.js";
import { metric, startProxy } from "../support/proxy.js";
import { SMALL_AND_SILENT, startTeeworlds } from "../support/teeworlds.js";

/** It is outside the default `clients.shared`, and is the source of what is sent to it. */
const PUBLIC = "198.51.100.1";
const SIZE = 21 << 20;

before(() => run("ip", ["address", "add", `${PUBLIC}/32`, "dev", "lo"]));
// A client that other tests starve stops answering. Its server then repeats itself, which the proxy takes for a reflection.
before(() => run("renice", ["--priority", "-5", "--pid", String(process.pid)]).catch(() => {}));

function write(path, content) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
  return path;
}

const startRoute = (t, port, more) =>
  startProxy(t, { game: { listen: `udp://${PUBLIC}:${port + 1}`, upstream: `udp://127.0.0.1:${port}`, ...more } });

/** Called once the player is in the game. */
async function expectPlayWithoutLoss(t, proxy) {
  for (const from of ["client", "server"]) {
    const packets = await metric("packets_total", { from });
    await until(`play to go on from the ${from}`, async () => (await metric("packets_total", { from })) >= packets + 20);
    t.diagnostic(`${packets} packets from the ${from}`);
  }
  assert.ok(proxy.output.includes(`client=${PUBLIC}:`), proxy.output);
  assert.ok((await metric("bytes_total", { from: "server" })) > SIZE);
  // What the kernel drops depends on the machine's speed, and on no limit of the route.
  const overflowed = await metric("dropped_packets_total", { reason: "receive_buffer" });
  t.diagnostic(`${overflowed} overflowed a receive buffer`);
  assert.equal(await metric("dropped_packets_total"), overflowed, proxy.output);
  assert.equal(await metric("sessions_refused_total"), 0);
}

const REPACK = `import os, sys, zipfile
maps, pack, size = sys.argv[1:]
with zipfile.ZipFile(pack, "w") as new:
    new.writestr("maps/large.bsp", zipfile.ZipFile(maps).read("maps/oa_dm1.bsp"))
    new.writestr("music/large.wav", os.urandom(int(size)))`;

for (const decoder of [undefined, "quake3"]) {
  test(`OpenArena downloads a map, with ${decoder ?? "no"} decoder`, async (t) => {
    const home = scratch();
    const pack = write(join(home, "baseoa/large.pk3"), "");
    await run("python3", ["-c", REPACK, "/usr/lib/openarena/baseoa/pak1-maps.pk3", pack, SIZE]);
    const proxy = await startRoute(t, 27960, { decoder });
    const server = await serve(t, { map: "large", fs_homepath: home, sv_allowDownload: 1, sv_dlRate: 0 });
    startClient(t, 27961, undefined, { net_ip: PUBLIC, cl_allowDownload: 1, com_maxfps: 125 });
    await server.prints(/clientDownload: 0 : file "baseoa\/large.pk3" completed/);
    await server.prints(/ClientBegin: 0/);
    await expectPlayWithoutLoss(t, proxy);
  });
}

test("Teeworlds downloads a map", async (t) => {
  const home = scratch();
  const map = readFileSync("/usr/share/games/teeworlds/data/maps/dm1.map");
  write(join(home, "teeworlds/maps/large.map"), Buffer.concat([map, randomBytes(SIZE)]));
  const proxy = await startRoute(t, 8303);
  const server = startTeeworlds(t, "teeworlds-server", ["sv_register 0", "bindaddr 127.0.0.1", "sv_map large"], home);
  await server.prints(/server name is/);
  startTeeworlds(t, "teeworlds", [...SMALL_AND_SILENT, `connect ${PUBLIC}:8304`]);
  await server.prints(/player has entered the game/);
  await expectPlayWithoutLoss(t, proxy);
});

test("Minetest downloads its media", async (t) => {
  const [world, home] = [scratch(), scratch()];
  write(join(world, "world.mt"), "gameid = minetest\n");
  write(join(world, "worldmods/large/init.lua"), "");
  for (let n = 0; n < 21; n++) write(join(world, `worldmods/large/models/large${n}.b3d`), randomBytes(SIZE / 21));
  const settings = (text) => write(join(scratch(), "minetest.conf"), text);

  const proxy = await startRoute(t, 30000);
  const unlisted = settings(serverSettings({ mg_name: "flat" }));
  const server = new Program(t, "minetestserver", ["--world", world, "--config", unlisted], { HOME: scratch() });
  await server.prints(/Server for gameid="minetest" listening/);

  const screen = new Program(t, "Xvfb", ["-displayfd", "1", "-screen", "0", "320x240x24"]);
  const [, display] = await screen.prints(/^(\d+)$/m);
  const small = settings(clientSettings({ fps_max: 30, fps_max_unfocused: 30 }));
  const connect = ["--go", "--address", PUBLIC, "--port", "30001", "--name", "Tester", "--config", small];
  new Program(t, "minetest", connect, { HOME: home, DISPLAY: `:${display}` });
  await server.prints(/Tester .* joins game/);
  await expectPlayWithoutLoss(t, proxy);
});
