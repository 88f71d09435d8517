// docs/guides/minecraft.md, with flying-squid's servers, minecraft-protocol's client and mcstatus.

import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import minecraft from "minecraft-protocol";

import { fixture, inRepository, Program, run, scratch, until } from "../support/programs.js";
import { ADMIN, metric, sessions, startProxy } from "../support/proxy.js";
import { awaitServers, startExample } from "../support/servers.js";

// From 1.20.2, a configuration phase lies between the login and the game.
const SURVIVAL = { host: "survival.example.org", port: 25566, version: "1.21.1", description: "Survival" };
const CREATIVE = { host: "creative.example.org", port: 25567, version: "1.12.2", description: "Creative" };

function startServers(t, ...servers) {
  const args = servers.map(({ port, version, description }) => [port, version, description].join());
  return new Program(t, process.execPath, [fixture("squid.js"), ...args]).prints(/^ready$/m);
}

function startClient(t, { host, version }, username) {
  const client = minecraft.createClient({ host: "127.0.0.1", port: 25565, fakeHost: host, version, username, auth: "offline" });
  t.after(() => client.socket.destroy());
  return client;
}

const receives = (client, name) => once(client, name, { signal: AbortSignal.timeout(60_000) }).then(([packet]) => packet);

/** Gives the client once it has a part of the world, which is large enough to be compressed. */
async function enter(t, server, username) {
  const client = startClient(t, server, username);
  const [{ threshold }] = await Promise.all([receives(client, "compress"), receives(client, "map_chunk")]);
  assert.equal(threshold, 256);
  return client;
}

/** What mcstatus prints. It gets a hosts file of its own, in which `host` is this machine. */
async function mcstatus(host, ...args) {
  const hosts = join(scratch(), "hosts");
  writeFileSync(hosts, `127.0.0.1 ${host}\n`);
  const command = [inRepository("interop/.cache/mcstatus/bin/mcstatus"), ...args, `${host}:25565`, "status"];
  return (await run("unshare", ["--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts, ...command])).stdout;
}

test("two Minecraft servers share one port", async (t) => {
  await startServers(t, SURVIVAL, CREATIVE);

  await t.test("each name leads to its own, for players and for mcstatus", async (t) => {
    await startExample(t, "minecraft", (routes) => (routes.status.health = { probe: "minecraft", every: "200ms", timeout: "30s" }));
    const [, bob, carol] = await Promise.all([enter(t, SURVIVAL, "alice"), enter(t, CREATIVE, "bob"), enter(t, CREATIVE, "carol")]);

    const heard = [];
    carol.on("chat", ({ message }) => heard.push(message));
    bob.write("chat", { message: "hello through the proxy" });
    await until("carol to hear bob", () => heard.some((message) => message.includes("hello through the proxy")));

    const tags = (await sessions()).map(({ tags }) => `${tags.name} ${tags.host}`);
    assert.deepEqual(tags.sort(), [`alice ${SURVIVAL.host}`, `bob ${CREATIVE.host}`, `carol ${CREATIVE.host}`]);

    const [survival, creative] = await Promise.all([mcstatus(SURVIVAL.host), mcstatus(CREATIVE.host)]);
    assert.match(survival, /1\.21\.1.*Survival.*players: 1\/10/s);
    assert.match(creative, /1\.12\.2.*Creative.*players: 2\/10/s);

    const probed = await awaitServers("players", [1, 2]);
    assert.deepEqual(probed.map(({ name }) => name), ["Survival", "Creative"]);
    assert.equal(await metric("server_players", { server: "tcp://127.0.0.1:25567" }), 2);
    assert.equal(await metric("dropped_packets_total"), 0);

    const stranger = startClient(t, { ...CREATIVE, host: "other.example.org" }, "dave");
    assert.match((await receives(stranger, "disconnect")).reason, /There is no server at this address/);
    assert.equal(await metric("script_errors_total"), 0);
  });

  await t.test("the old ping, which has no name, goes to the default", async (t) => {
    await startExample(t, "minecraft", (routes) => (routes.minecraft.scripts[0].with.default = "tcp://127.0.0.1:25567"));
    assert.match(await mcstatus(SURVIVAL.host, "--legacy"), /Creative/);
  });
});

test("a login wakes a Minecraft server and gets in, and mcstatus wakes nothing", async (t) => {
  const calls = [];
  const service = createServer((request, response) => response.end(void calls.push(request.url)));
  await once(service.listen(9000, "127.0.0.1"), "listening");
  t.after(() => service.close());
  const route = {
    listen: "tcp://127.0.0.1:25565",
    upstream: `tcp://127.0.0.1:${CREATIVE.port}`,
    decoder: "minecraft",
    health: { probe: "minecraft", every: "200ms", timeout: "30s" },
    scripts: [{ file: "builtin:wake", with: { start: "http://127.0.0.1:9000/start" } }],
  };
  await startProxy(t, { route }, ADMIN, { http: { allow: ["http://127.0.0.1:9000"] } });
  await awaitServers("up", [false]);

  assert.match(await mcstatus(CREATIVE.host), /\(asleep\)/);
  assert.deepEqual(calls, []);

  const started = until("the call", () => calls.length > 0).then(() => startServers(t, CREATIVE));
  await Promise.all([enter(t, CREATIVE, "alice"), started]);
  assert.deepEqual(calls, ["/start"]);
});
