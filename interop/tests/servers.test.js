// docs/guides/health.md and docs/guides/wake.md with OpenArena, and discovery with dnsmasq.

import assert from "node:assert/strict";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join as joinPath } from "node:path";
import { test } from "node:test";

import { join, serve, startClient } from "../support/openarena.js";
import { udpServer } from "../support/peers.js";
import { inRepository, Program, scratch, until } from "../support/programs.js";
import { ADMIN, metric, startProxy } from "../support/proxy.js";
import { awaitServers, servers, serversCommand, startExample } from "../support/servers.js";

/** Sends one datagram as a new client, and gives the reply. */
async function ask(t, port, text) {
  const socket = createSocket("udp4");
  t.after(() => socket.close());
  socket.send(Buffer.from(text, "latin1"), port, "127.0.0.1");
  const [reply] = await once(socket, "message", { signal: AbortSignal.timeout(30_000) });
  return reply.toString("latin1");
}

const GETINFO = "\xff\xff\xff\xffgetinfo test";

test("an OpenArena server that hangs gets no new player until it recovers", async (t) => {
  const [first, second] = await Promise.all([
    serve(t, { net_port: 27961, sv_hostname: "First" }),
    serve(t, { net_port: 27962, sv_hostname: "Second", map: "oa_dm2" }),
  ]);
  const proxy = await startExample(t, "health");
  await awaitServers("name", ["First", "Second", null]);

  first.signal("SIGSTOP");
  try {
    const [hung] = await awaitServers("up", [false, true, false]);
    assert.ok(hung.probe.failures >= 3);
    assert.equal(hung.probe.error, "no answer within 1s");
    await join(t, 27960);
    await second.prints(/ClientBegin: 0/);
    // The first server has fewer sessions by now, so only its health can keep this one away.
    assert.match(await ask(t, 27960, GETINFO), /\\hostname\\Second\\/);

    await awaitServers("players", [null, 1, null]);
    const [down, up] = await serversCommand();
    assert.deepEqual(down.slice(1, 4), ["udp://127.0.0.1:27961", "down", "0"]);
    assert.deepEqual(up.slice(1, 6), ["udp://127.0.0.1:27962", "up", "2", "1/8", "oa_dm2"]);
    assert.equal(await metric("server_players", { server: "udp://127.0.0.1:27962" }), 1);
    assert.equal(await metric("server_info", { map: "oa_dm2", name: "Second" }), 1);
    assert.equal(await metric("server_up"), 1);
  } finally {
    first.signal("SIGCONT");
  }
  await awaitServers("up", [true, true, false]);
  assert.match(await ask(t, 27960, GETINFO), /\\hostname\\First\\/);

  await serversCommand("--drain", "127.0.0.1:27961");
  assert.match(await ask(t, 27960, GETINFO), /\\hostname\\Second\\/);
  assert.equal(await metric("upstream_errors_total"), 0, proxy.output);
});

/** Runs the guide's `webhook`, with a `systemctl` that only takes notes. Gives a reader of those. */
async function startHooks(t) {
  const folder = scratch();
  const notes = joinPath(folder, "notes");
  writeFileSync(notes, "");
  writeFileSync(joinPath(folder, "systemctl"), `#!/bin/sh\necho "$*" >>${notes}\n`, { mode: 0o755 });
  const args = ["-ip", "127.0.0.1", "-port", "9000", "-hooks", inRepository("config/wake-hooks.json"), "-verbose"];
  await new Program(t, "webhook", args, { PATH: `${folder}:${process.env.PATH}` }).prints(/serving hooks/);
  return () => readFileSync(notes, "utf8").split("\n").filter(Boolean);
}

test("OpenArena's client wakes its server and gets in, and the server is stopped after it leaves", async (t) => {
  const commands = await startHooks(t);
  await startExample(t, "wake", ({ arena }) => (arena.scripts[0].with.idle = 1));
  await awaitServers("up", [false]);

  assert.match(await ask(t, 27961, GETINFO), /infoResponse\n.*\(asleep\)/);
  assert.match(await ask(t, 27961, "\xff\xff\xff\xffgetstatus"), /statusResponse\n.*\(asleep\)/);
  assert.deepEqual(commands(), []);

  const client = startClient(t, 27961);
  await until("the start", () => commands().length > 0);
  const server = await serve(t, { sv_hostname: "Home" });
  await client.prints(/Tester.* entered the game/);
  await awaitServers("players", [1]);
  assert.deepEqual(commands(), ["start openarena-server"]);

  await client.stop();
  await server.prints(/ClientDisconnect: 0/);
  // A UDP session would otherwise last for `limits.idle`.
  const { sessions } = await (await fetch(`http://${ADMIN}/api/v1/sessions`)).json();
  const players = sessions.filter(({ tags }) => tags.wake === "player");
  assert.equal(players.length, 1);
  await fetch(`http://${ADMIN}/api/v1/sessions/${players[0].id}`, { method: "DELETE" });
  await until("the stop", () => commands().length > 1);
  assert.deepEqual(commands(), ["start openarena-server", "stop openarena-server"]);
  assert.equal(await metric("script_errors_total"), 0);
});

/** A name server for `.test` that asks no other, and logs each question. */
async function startDnsmasq(t, records) {
  const alone = ["--keep-in-foreground", "--conf-file=/dev/null", "--pid-file", "--no-resolv", "--no-hosts", "--local=/test/"];
  const where = ["--listen-address=127.0.0.1", "--bind-interfaces", "--port=5353", "--log-queries", "--log-facility=-"];
  const dnsmasq = new Program(t, "dnsmasq", [...alone, ...where, ...records]);
  await dnsmasq.prints(/started/);
  return dnsmasq;
}

test("dnsmasq's SRV records give the servers, for as long as their TTL says", async (t) => {
  const hosts = { a: "127.0.0.2", b: "127.0.0.3", spare: "127.0.0.4" };
  for (const [name, address] of Object.entries(hosts)) await udpServer(t, 7777, () => name, address);
  const addresses = Object.entries(hosts).map(([name, address]) => `--host-record=${name}.test,${address},3600`);
  const srv = (name, priority, weight) => `--srv-host=_game._udp.test,${name}.test,7777,${priority},${weight}`;
  const dnsmasq = await startDnsmasq(t, ["--local-ttl=2", ...addresses, srv("a", 10, 1), srv("b", 10, 3), srv("spare", 20, 1)]);
  const questions = (kind, name) => dnsmasq.output.split(`query[${kind}] ${name} `).length - 1;

  const startedAt = Date.now();
  await startProxy(t, { game: { listen: "udp://127.0.0.1:7000", upstream: "srv://_game._udp.test" } }, ADMIN, { dns: "127.0.0.1:5353" });
  const answers = [];
  while (answers.length < 8) answers.push(await ask(t, 7000, "hello"));
  assert.equal(answers.sort().join(""), "aabbbbbb");

  await until("the TTL to pass", () => questions("SRV", "_game._udp.test") >= 2);
  assert.ok(questions("SRV", "_game._udp.test") <= 1 + (Date.now() - startedAt) / 2000);
  assert.equal(await ask(t, 7000, "hello"), "b");
  assert.equal(questions("A", "b.test"), 1);

  await dnsmasq.stop();
  assert.equal((await servers()).length, 3);
  assert.match(await ask(t, 7000, "hello"), /^[ab]$/);

  await startDnsmasq(t, [...addresses, srv("spare", 20, 1)]);
  await awaitServers("sessions", [0]);
  assert.equal(await ask(t, 7000, "hello"), "spare");
});
