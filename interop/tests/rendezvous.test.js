import assert from "node:assert/strict";
import { createHash, createPublicKey, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { describe, test } from "node:test";

import {
  becomes, blockDirectPaths, echoGame, fails, figure, GAME, GAME_PORT, games, JOIN, player, ROUTE, routeToHost, secondAddress,
  startRendezvous, VIA, WILDCARD,
} from "../support/hosting.js";
import { ask, udpServer } from "../support/peers.js";
import { run, scratch, until } from "../support/programs.js";
import { scrape } from "../support/proxy.js";

const ANY_PORT = "udp://127.0.0.1:0";
const SECOND_ADDRESS = await secondAddress();
const ELSEWHERE = { via: `${SECOND_ADDRESS}:3478` };
const MESSAGES = {
  token_unknown: "the rendezvous refused the token",
  name_unknown: "no game has this name",
  host_limit: "the rendezvous has as many hosts as it takes, in all or from this address",
  join_limit: "the rendezvous has as many joins as it takes, in all or from this address",
  host_full: "the host takes no more players",
  host_silent: "the host does not answer",
  join_denied: "the rendezvous does not allow `join`",
  banned: "this address is banned",
};

async function refused(args, reason) {
  const count = () => figure(`refused_total{reason="${reason}"}`);
  const before = await count();
  await fails(args, MESSAGES[reason]);
  assert.equal(await count(), before + 1);
}

describe("refusals", () => {
  test("a wrong token, an unknown name, and a host or a rendezvous that does not answer", async (t) => {
    const rendezvous = await startRendezvous(t);
    await refused(rendezvous.hostArgs(GAME.udp, { token: "a guess" }), "token_unknown");
    await refused(rendezvous.joinArgs(), "name_unknown");
    await udpServer(t, 3479, () => null);
    const mute = { via: "127.0.0.1:3479" };
    const commands = [rendezvous.hostArgs(GAME.udp, mute), rendezvous.joinArgs(JOIN.udp, mute), rendezvous.listArgs(mute)];
    const host = await rendezvous.host();
    host.signal("SIGSTOP");
    await Promise.all([
      refused(rendezvous.joinArgs(ANY_PORT), "host_silent").finally(() => host.signal("SIGCONT")),
      ...commands.map((args) => fails(args, "cannot reach the rendezvous at 127.0.0.1:3479: no answer in 5 s")),
    ]);
  });

  for (const kind of ["host", "join"]) {
    test(`limits.${kind}s and limits.${kind}s_per_ip, which a reload changes for newcomers`, async (t) => {
      const settings = (all, each) => ({ listen: WILDCARD, limits: { [`${kind}s`]: all, [`${kind}s_per_ip`]: each } });
      const rendezvous = await startRendezvous(t, settings(3, 2));
      if (kind === "join") await rendezvous.host();
      let count = 0;
      const next = (from) => (kind === "host" ? [GAME.udp, { name: `game-${count++}`, ...from }] : [ANY_PORT, from]);
      const enters = (from) => rendezvous[kind](...next(from));
      const isRefused = (from) => refused(rendezvous[`${kind}Args`](...next(from)), `${kind}_limit`);

      const [first] = [await enters(), await enters()];
      await isRefused();
      await enters(ELSEWHERE);
      await isRefused(ELSEWHERE);
      await first.stop();
      await becomes(() => figure(`${kind}s_active`), 2);
      await enters();
      await rendezvous.reload(settings("off", "off"));
      await enters();
      await rendezvous.reload(settings(1, "off"));
      await isRefused();
      assert.equal(await figure(`${kind}s_active`), 4);
    });
  }

  test("the default per-IP limits skip loopback, and a host takes 32 joins from one address", async (t) => {
    const rendezvous = await startRendezvous(t, { listen: WILDCARD });
    const several = (count, start) => Promise.all(Array.from({ length: count }, (_, number) => start(number)));
    await several(9, (number) => rendezvous.host(GAME.udp, { name: `game-${number}` }));
    const name = "game-0";
    for (let batch = 0; batch < 4; batch++) await several(8, () => rendezvous.join(ANY_PORT, { name }));
    await refused(rendezvous.joinArgs(ANY_PORT, { name }), "host_full");
    await rendezvous.join(ANY_PORT, { name, ...ELSEWHERE });
  });

  test("limits.bytes_per_second drops what a relayed join sends over it, and spares routes", async (t) => {
    const received = await udpServer(t, GAME_PORT, (packet) => (packet.length < 1000 ? packet : "ok"));
    await blockDirectPaths(t);
    const rendezvous = await startRendezvous(t, { limits: { bytes_per_second: "16KiB" } }, routeToHost());
    await rendezvous.host();
    const routed = await player(t, ROUTE.ws);
    for (let count = 0; count < 200; count++) await ask(routed, Buffer.alloc(1000));
    assert.deepEqual([await figure("dropped_packets_total"), await figure('relayed_bytes_total{from="client"}')], [0, 0]);

    const started = Date.now();
    const joined = await player(t, (await rendezvous.join()).url);
    await until("drops", async () => {
      for (let count = 0; count < 50; count++) joined.send(Buffer.alloc(1000));
      return (await figure("dropped_packets_total")) > 10;
    });
    const [up, down] = [await figure('relayed_bytes_total{from="client"}'), await figure('relayed_bytes_total{from="server"}')];
    assert.ok(received.length > 200 && up > down, `${up} bytes went up, and ${down} down`);
    assert.ok(up <= 16_384 * (1 + (Date.now() - started) / 1000), `${up} bytes in ${Date.now() - started} ms`);
  });

  test("allow_join: false turns off join and the public list, and leaves routes and direct games", async (t) => {
    await echoGame(t, "udp");
    const rendezvous = await startRendezvous(t, {}, routeToHost());
    await rendezvous.host();
    const join = await rendezvous.join();
    await join.prints(/^direct to/m);
    const [joined, routed] = [await player(t, join.url), await player(t, ROUTE.ws)];
    await rendezvous.reload({ allow_join: false });
    await becomes(() => figure("joins_active"), 0);
    for (const args of [rendezvous.joinArgs(ANY_PORT), rendezvous.listArgs()]) await fails(args, MESSAGES.join_denied);
    assert.ok((await figure('refused_total{reason="join_denied"}')) >= 2);
    for (const socket of [joined, routed]) assert.equal(await ask(socket, "still on"), "still on");
    assert.equal((await games()).length, 1);
  });

  test("allow_join: false ends relaying", async (t) => {
    const received = await echoGame(t, "udp");
    await blockDirectPaths(t);
    const rendezvous = await startRendezvous(t, {}, routeToHost());
    await rendezvous.host();
    const [joined, routed] = [await player(t, (await rendezvous.join()).url), await player(t, ROUTE.ws)];
    assert.equal(await ask(joined, "hello"), "hello");
    await rendezvous.reload({ allow_join: false });
    await becomes(() => figure("joins_active"), 0);
    joined.send("by the relay");
    for (let round = 0; round < 20; round++) await ask(routed, "by the route");
    assert.ok(!received.map(String).includes("by the relay"));
  });

  test("a banned address can neither register nor join", async (t) => {
    const rendezvous = await startRendezvous(t, { listen: WILDCARD });
    await rendezvous.host();
    await run(process.env.TOLLBRIDGE, ["ban", SECOND_ADDRESS]);
    await refused(rendezvous.hostArgs(GAME.udp, { name: "other", ...ELSEWHERE }), "banned");
    await refused(rendezvous.joinArgs(JOIN.udp, ELSEWHERE), "banned");
    await rendezvous.join();
    await run(process.env.TOLLBRIDGE, ["unban", SECOND_ADDRESS]);
    await rendezvous.join(ANY_PORT, ELSEWHERE);
  });

  test("a ban puts out the address's hosts and joins, until it is lifted", async (t) => {
    const rendezvous = await startRendezvous(t, { listen: WILDCARD });
    const present = async () => [await figure("hosts_active"), await figure("joins_active")];
    await rendezvous.host();
    await rendezvous.join();
    const banned = [await rendezvous.host(GAME.udp, { name: "other", ...ELSEWHERE }), await rendezvous.join(ANY_PORT, ELSEWHERE)];
    await run(process.env.TOLLBRIDGE, ["ban", SECOND_ADDRESS]);
    for (const program of banned) await program.prints(new RegExp(MESSAGES.banned));
    assert.deepEqual(await present(), [1, 1]);
    await run(process.env.TOLLBRIDGE, ["unban", SECOND_ADDRESS]);
    await becomes(present, [2, 2]);
  });
});

/** A certificate for localhost from an issuer of its own. A renewal has the `key` of an earlier one. */
async function certificate(key) {
  const folder = scratch();
  const [ca, caKey, cert] = ["ca", "ca-key", "cert"].map((name) => `${folder}/${name}.pem`);
  const newKey = (file) => ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", file];
  await run("openssl", ["req", "-x509", ...newKey(caKey), "-subj", "/CN=issuer", "-out", ca]);
  const subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"];
  const keyed = key ? ["-key", key] : newKey((key = `${folder}/key.pem`));
  await run("openssl", ["req", "-x509", ...keyed, ...subject, "-CA", ca, "-CAkey", caKey, "-out", cert]);
  return { ca, tls: { cert, key } };
}

describe("trust", () => {
  async function accepts(rendezvous, options, env) {
    const programs = [await rendezvous.host(GAME.udp, options, env), await rendezvous.join(JOIN.udp, options, env)];
    for (const program of programs.reverse()) await program.stop();
  }

  async function rejects(rendezvous, options, env) {
    for (const args of [rendezvous.hostArgs(GAME.udp, options), rendezvous.joinArgs(JOIN.udp, options), rendezvous.listArgs(options)]) {
      await fails(args, `cannot verify the rendezvous at ${options.via ?? VIA}`, env);
    }
  }

  test("a certificate is checked against the system's roots or --ca, and the name in --via", async (t) => {
    const [ours, theirs] = [await certificate(), await certificate()];
    const rendezvous = await startRendezvous(t, { tls: ours.tls });
    const byName = { via: "localhost:3478", fingerprint: null };
    await accepts(rendezvous, byName, { SSL_CERT_FILE: ours.ca });
    await rejects(rendezvous, byName, { SSL_CERT_FILE: theirs.ca });
    await accepts(rendezvous, { ...byName, ca: ours.ca }, { SSL_CERT_FILE: theirs.ca });
    await rejects(rendezvous, { ...byName, ca: theirs.ca }, { SSL_CERT_FILE: ours.ca });
    await rejects(rendezvous, { fingerprint: null, ca: ours.ca });
    await fails(rendezvous.listArgs({ ...byName, ca: `${ours.ca}.missing` }), "ca.pem.missing");
  });

  test("the fingerprint is the public key's SHA-256 in any spelling, and outlasts a renewal", async (t) => {
    const { tls } = await certificate();
    const rendezvous = await startRendezvous(t, { tls });
    const publicKey = new X509Certificate(readFileSync(tls.cert)).publicKey.export({ type: "spki", format: "der" });
    const fingerprint = createHash("sha256").update(publicKey).digest("hex");
    assert.equal(rendezvous.fingerprint, fingerprint);
    await accepts(rendezvous, { fingerprint: fingerprint.toUpperCase().match(/../g).join(":") });
    await rejects(rendezvous, { fingerprint: fingerprint.slice(0, -1) + (fingerprint.endsWith("0") ? "1" : "0") });

    const renewed = await certificate(tls.key);
    await rendezvous.reload({ tls: renewed.tls });
    await accepts(rendezvous, { fingerprint });
    await accepts(rendezvous, { via: "localhost:3478", fingerprint: null, ca: renewed.ca });
  });

  test("without tls, no root vouches for it, and a new token keeps the fingerprint", async (t) => {
    const rendezvous = await startRendezvous(t);
    await rejects(rendezvous, { fingerprint: null }, { SSL_CERT_FILE: (await certificate()).ca });
    const { fingerprint } = rendezvous;
    await rendezvous.reload({ token: "another token" });
    await rendezvous.host(GAME.udp, { fingerprint, token: "another token" });
  });

  test("whoever has the token cannot pose as the rendezvous", async (t) => {
    const real = await startRendezvous(t);
    await real.proxy.stop();
    const impostor = await startRendezvous(t, { key_file: "another.key" });
    await rejects(impostor, { fingerprint: real.fingerprint });
  });

  test("key_file may be a key from OpenSSL, which reads the rendezvous' own too", async (t) => {
    const [theirs, ours] = [`${scratch()}/key.pem`, `${scratch()}/key.pem`];
    await run("openssl", ["genpkey", "-algorithm", "ed25519", "-out", theirs]);
    for (const file of [theirs, ours]) {
      const rendezvous = await startRendezvous(t, { key_file: file });
      const { stdout } = await run("openssl", ["pkey", "-in", file, "-pubout"]);
      const publicKey = createPublicKey(stdout).export({ type: "spki", format: "der" });
      await accepts(rendezvous, { fingerprint: createHash("sha256").update(publicKey).digest("hex") });
      await rendezvous.proxy.stop();
    }
  });
});

describe("a reload", () => {
  test("closes the hosts only if it changes the token, and they go on trying", async (t) => {
    await echoGame(t, "udp");
    const { tls } = await certificate();
    const rendezvous = await startRendezvous(t, { tls }, routeToHost());
    const host = await rendezvous.host();
    const socket = await player(t, ROUTE.ws);
    await rendezvous.reload({ tls, limits: { hosts: 5 } });
    assert.equal(await ask(socket, "hello"), "hello");

    await rendezvous.reload({ tls, token: "another token" });
    await socket.closed;
    await host.prints(new RegExp(MESSAGES.token_unknown));
    assert.deepEqual(await games(), []);
    await rendezvous.reload({ tls });
    await host.prints(/^hosting [^]*^hosting /m);
    assert.equal(await ask(await player(t, ROUTE.ws), "back"), "back");
  });

  test("adds the rendezvous and removes it, with its port and its metrics", async (t) => {
    await echoGame(t, "udp");
    const plain = { plain: { listen: "udp://127.0.0.1:8001", upstream: GAME.udp } };
    const rendezvous = await startRendezvous(t, null, plain);
    const hasMetrics = async () => (await scrape()).includes("tollbridge_rendezvous_");
    assert.equal(await hasMetrics(), false);

    await rendezvous.reload({}, { ...plain, ...routeToHost() });
    await rendezvous.proxy.prints(/rendezvous is open.*\n/);
    const host = await rendezvous.host();
    const socket = await player(t, ROUTE.ws);
    assert.equal(await ask(socket, "hello"), "hello");

    await rendezvous.reload(null);
    await socket.closed;
    await becomes(async () => (await run("ss", ["-Huan", "sport = :3478"])).stdout, "");
    await rendezvous.reload({});
    await host.prints(/^hosting [^]*^hosting /m);
    assert.equal(await figure("hosts_active"), 1);
  });
});
