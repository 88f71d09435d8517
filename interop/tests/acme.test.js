import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { connect as connectTls } from "node:tls";

import { TOKEN, VIA } from "../support/hosting.js";
import { DIRECTORY, Pebble } from "../support/pebble.js";
import { ask, connect, udpServer } from "../support/peers.js";
import { Program, scratch, until } from "../support/programs.js";
import { ADMIN, metric, startCommand, startProxy } from "../support/proxy.js";

const [NAME, SERVER, YEAR] = ["play.test", "udp://127.0.0.1:7777", 365 * 86400];

/** The serial number of the certificate that the proxy presents. It rejects unless `ca` vouches for that. */
async function serial(ca, servername = NAME) {
  const socket = connectTls({ host: "127.0.0.1", port: 443, servername, ca, rejectUnauthorized: Boolean(ca) });
  await once(socket, "secureConnect");
  const { serialNumber } = socket.getPeerCertificate();
  socket.destroy();
  return serialNumber;
}

const settings = (pebble, more) => ({ directory: DIRECTORY, ca: pebble.ca, dir: scratch(), ...more });
const relay = (t, acme) => startCommand(t, ["relay", "--domain", NAME, "--acme", JSON.stringify(acme), "wss://0.0.0.0:443", SERVER]);
const failures = () => metric("acme_last_order_failed", { domains: NAME });

test("a first order gives a trusted certificate, and a restart orders nothing", async (t) => {
  const pebble = await Pebble.install(t);
  const [root, acme] = [await pebble.start(YEAR), settings(pebble, { email: "me@example.org" })];
  const proxy = await relay(t, acme);
  const first = await until("a certificate", () => serial(root));
  assert.ok(Math.abs((await metric("certificate_expiry_timestamp_seconds")) - Date.now() / 1000 - YEAR) < 3600);
  for (const path of readdirSync(acme.dir, { recursive: true })) assert.equal(statSync(join(acme.dir, path)).mode & 0o077, 0, path);

  await proxy.stop();
  const again = await relay(t, acme);
  assert.equal(await serial(root), first);
  await again.stop();
  assert.deepEqual([pebble.orders, /ordering/.test(again.output)], [1, false]);
});

test("a renewal drops no player, and while the CA is down the old certificate serves on", async (t) => {
  const pebble = await Pebble.install(t);
  const root = await pebble.start(9);
  await udpServer(t, 7777);
  const proxy = await relay(t, settings(pebble));
  const first = await until("a certificate", () => serial(root));
  const player = await connect(t, "wss://127.0.0.1:443/", { ca: root, servername: NAME });
  const whilePlaying = (what, probe) => until(what, async () => (await ask(player, what)) === what && probe());

  const second = await whilePlaying("a renewal", async () => [await serial(root)].find((it) => it !== first));
  await pebble.stop();
  await whilePlaying("a failure", failures);
  assert.match(proxy.output, /cannot obtain a certificate: https:\/\/localhost:14000: Connection refused.*retry_in=5s/);
  assert.equal(await serial(), second);

  const newRoot = await pebble.start(YEAR);
  await whilePlaying("a certificate from a CA that has lost the account", () => serial(newRoot));
  assert.deepEqual([await failures(), await metric("sessions_total"), await metric("dropped_packets_total")], [0, 1, 0]);
});

test("if the CA cannot reach the proxy the log says why, and a restart does not ask again", async (t) => {
  const pebble = await Pebble.install(t);
  await pebble.start(YEAR);
  const routes = { game: { listen: "wss://127.0.0.1:8443", upstream: SERVER, tls: { acme: settings(pebble, { domains: NAME }) } } };
  const proxy = await startProxy(t, routes);
  await proxy.prints(/did not find this proxy at play.test on TCP port 443: .*retry_in=1[12]\ds/);
  await proxy.stop();
  await (await startProxy(t, routes)).prints(/the next has to wait/);
  assert.deepEqual([await failures(), pebble.orders], [1, 1]);
});

test("when a name is added, the old certificate serves until the new one has come", async (t) => {
  const pebble = await Pebble.install(t);
  const [root, acme] = [await pebble.start(YEAR), settings(pebble)];
  const proxy = await relay(t, acme);
  const first = await until("a certificate", () => serial(root));
  await Promise.all([proxy.stop(), pebble.stop()]);
  await startProxy(t, { game: { listen: "wss://0.0.0.0:443", upstream: SERVER, tls: { acme: { ...acme, domains: [NAME, "other.test"] } } } });
  assert.equal(await serial(root), first);
});

test("nothing is ordered that could not be saved", async (t) => {
  const pebble = await Pebble.install(t);
  await pebble.start(YEAR);
  const acme = settings(pebble);
  writeFileSync(join(acme.dir, ".acme"), "a file where the folder has to go");
  await (await relay(t, acme)).prints(/cannot write in .*tls.acme.dir/);
  assert.equal(pebble.orders, 0);
});

test("a `tls` route that admits only its players gets a certificate for two names", async (t) => {
  const pebble = await Pebble.install(t);
  const root = await pebble.start(YEAR);
  const tls = { acme: settings(pebble, { domains: [NAME, "Other.Test"] }) };
  const closed = { listen: "tls://0.0.0.0:443", upstream: SERVER, tls, clients: { allow: ["127.0.0.9"] } };
  await startProxy(t, { closed, open: { listen: "wss://127.0.0.1:8443", upstream: SERVER, tls } });
  await until("a certificate", () => connect(t, "wss://127.0.0.1:8443/", { ca: root, servername: "other.test" }));
  assert.equal(pebble.orders, 1);
});

test("a rendezvous with no route gets a certificate that a host trusts", async (t) => {
  const [pebble, ca] = [await Pebble.install(t), join(scratch(), "root.pem")];
  writeFileSync(ca, await pebble.start(YEAR));
  const rendezvous = { listen: VIA, token: TOKEN, tls: { acme: settings(pebble, { domains: "localhost" }) } };
  await startProxy(t, {}, ADMIN, { rendezvous });
  await until("a certificate", () => metric("certificate_expiry_timestamp_seconds"));
  const args = ["host", SERVER, "--name", "game", "--via", VIA.replace("127.0.0.1", "localhost"), "--token", TOKEN, "--ca", ca];
  new Program(t, process.env.TOLLBRIDGE, args);
  await until("the host", async () => (await (await fetch(`http://${ADMIN}/api/v1/games`)).json()).games.length === 1);
});
