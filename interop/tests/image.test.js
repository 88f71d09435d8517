import assert from "node:assert/strict";
import { chmodSync, existsSync, readdirSync, readFileSync, readlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { DIRECTORY, Pebble } from "../support/pebble.js";
import { ask, connect, portWatcher, udpServer } from "../support/peers.js";
import { inRepository, Program, run, scratch, until } from "../support/programs.js";
import { ADMIN, READY } from "../support/proxy.js";

const PODMAN = inRepository("interop/image/podman");
const IMAGE = "localhost/tollbridge-interop";
const CONTAINER = `tollbridge-interop-${process.pid}`;
const VOLUME = CONTAINER;

const podman = async (...args) => (await run(PODMAN, args)).stdout;
const inspect = async (kind, name) => JSON.parse(await podman(kind, "inspect", name))[0];

await run("nice", [inRepository("interop/image/build")]);
const image = await inspect("image", IMAGE);

/** The "host" network is the suite's own. Podman's health timers would need systemd. */
function start(t, options, command) {
  t.after(() => podman("rm", "--force", "--ignore", CONTAINER));
  return new Program(t, PODMAN, [
    ...["run", "--name", CONTAINER, "--pull", "never", "--network", "host", "--no-healthcheck"],
    ...["--read-only", "--read-only-tmpfs=false", "--cap-drop", "all", ...options, IMAGE, ...command],
  ]);
}

/** Answers a DNS query: every name has the address 127.0.0.1, and no other record. */
function resolveToLoopback(query) {
  const reply = Buffer.from(query.subarray(0, query.indexOf(0, 12) + 5));
  const wantsIpv4 = reply.readUInt16BE(reply.length - 4) === 1;
  reply.set([0x81, 0x80, 0, 1, 0, Number(wantsIpv4), 0, 0, 0, 0], 2);
  const record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1];
  return Buffer.concat([reply, Buffer.from(wantsIpv4 ? record : [])]);
}

test("the image is small, and says what it is", async (t) => {
  t.diagnostic(`the image is ${(image.Size / 1e6).toFixed(1)} MB`);
  // Unoptimised, the binary is more than twice the size.
  assert.ok(image.Size < (process.env.IMAGE_PROFILE === "dev" ? 70e6 : 30e6));
  const label = (name) => image.Labels[`org.opencontainers.image.${name}`];
  await start(t, [], ["--version"]).prints(new RegExp(`^tollbridge ${label("version")}$`, "m"));
  assert.match(label("revision"), /^[0-9a-f]{40}$/);
  assert.deepEqual(["title", "licenses"].map(label), ["Tollbridge", "MIT OR Apache-2.0"]);
});

test("the image works in a locked-down container", async (t) => {
  await udpServer(t, 7777);
  const queries = await udpServer(t, 53, resolveToLoopback);
  const names = ["--dns", "127.0.0.1", "--dns-search", ".", "--add-host", "listed.test:127.0.0.1"];
  const container = start(t, [...names, "--volume", `${VOLUME}:/var/lib/tollbridge`], [
    ...["relay", "ws://0.0.0.0:8348", "path", "--capture", "captures"],
    ...["--allow", "udp://listed.test:7777", "--allow", "udp://served.test:7777"],
  ]);
  t.after(() => podman("volume", "rm", "--force", VOLUME));
  await container.prints(READY);
  const proc = `/proc/${(await inspect("container", CONTAINER)).State.Pid}`;
  const [form, ...check] = (image.Healthcheck ?? image.HealthCheck).Test;
  const enter = (t, host) => connect(t, `ws://127.0.0.1:8348/udp/${host}/7777`);

  await t.test("it is PID 1, not root, with no capabilities, a read-only root, seccomp and no shell", () => {
    const lines = readFileSync(`${proc}/status`, "utf8").split("\n");
    const status = Object.fromEntries(lines.map((line) => line.split(":\t")));
    assert.equal(status.Name, "tollbridge");
    assert.match(status.NSpid, /\t1$/);
    for (const ids of [status.Uid, status.Gid]) assert.match(ids, /^(65532\t?){4}$/);
    for (const set of ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"]) assert.match(status[set], /^0+$/, set);
    assert.equal(status.Seccomp, "2");
    // The suite may itself run under a filter, which the container would inherit.
    const filters = (folder) => Number(/Seccomp_filters:\t(\d+)/.exec(readFileSync(`${folder}/status`, "utf8"))[1]);
    assert.ok(filters(proc) > filters("/proc/self"));
    assert.match(readFileSync(`${proc}/mounts`, "utf8"), /^\S+ \/ \S+ ro,/m);
    assert.equal(readlinkSync(`${proc}/ns/net`), readlinkSync("/proc/self/ns/net"));
    const has = (path) => existsSync(`${proc}/root${path}`);
    assert.deepEqual(["/usr/local/bin/tollbridge", "/bin/sh", "/usr/bin/sh"].map(has), [true, false, false]);
  });

  await t.test("it relays to a server named in /etc/hosts, and to one named in DNS", async (t) => {
    assert.equal(await ask(await enter(t, "listed.test"), "hello"), "hello");
    assert.equal(queries.length, 0);
    assert.equal(await ask(await enter(t, "served.test"), "hello"), "hello");
    assert.ok(queries.some((query) => query.includes("served")));
  });

  await t.test("it has the system's CA certificates", () => {
    const bundle = readFileSync(`${proc}/root/etc/ssl/certs/ca-certificates.crt`, "utf8");
    assert.ok(bundle.split("BEGIN CERTIFICATE").length > 100);
  });

  await t.test("`exec` reaches `ban`", async () => {
    await podman("exec", CONTAINER, "tollbridge", "ban", "192.0.2.7", "--reason", "aimbot");
    assert.match(await podman("exec", CONTAINER, "tollbridge", "ban"), /192\.0\.2\.7.*aimbot/);
  });

  await t.test("its health check passes, and its admin port is on every address", async () => {
    assert.equal(form, "CMD");
    assert.equal(await podman("exec", CONTAINER, ...check), "ready\n");
    assert.equal((await fetch("http://127.0.0.2:9560/healthz")).status, 200);
  });

  await t.test("SIGTERM closes sessions with 1001, finishes the capture in a new volume, and exits with 0", async (t) => {
    const player = await enter(t, "listed.test");
    assert.equal(await ask(player, "last words"), "last words");
    await podman("kill", "--signal", "TERM", CONTAINER);
    assert.equal(await player.closed, 1001);
    assert.equal(await container.exited, 0);
    assert.doesNotMatch(container.output, /own loopback/);

    const folder = join((await inspect("volume", VOLUME)).Mountpoint, "captures");
    const [file] = readdirSync(folder);
    // tshark fails on a file that is cut short.
    const { stdout } = await run("tshark", ["-r", join(folder, file), "-Y", 'frame contains "last words"']);
    assert.equal(stdout.trim().split("\n").length, 2);
  });
});

test("with the binary on a volume, it is upgraded in place, and still stops as PID 1", async (t) => {
  const [ports, folder] = [await portWatcher(t, 7777), scratch()];
  const install = () => run("install", [process.env.TOLLBRIDGE, join(folder, "tollbridge")]);
  chmodSync(folder, 0o755);
  await install();
  const container = start(t, ["--volume", `${folder}:/usr/local/bin:ro`], ["relay", "ws://0.0.0.0:8348", "udp://127.0.0.1:7777"]);
  await container.prints(READY);
  const player = await connect(t, "ws://127.0.0.1:8348/");
  for (let round = 0; round < 2; round++) {
    await install();
    assert.match(await podman("exec", CONTAINER, "tollbridge", "upgrade"), /^upgraded to .*: 1 session moved/);
    assert.equal(await ask(player, "hello"), "hello");
  }
  assert.equal(ports.size, 1);
  await podman("kill", "--signal", "TERM", CONTAINER);
  assert.deepEqual([await player.closed, await container.exited], [1001, 0]);
});

test("it obtains a certificate, read-only but for one volume, and keeps it over a restart", async (t) => {
  const pebble = await Pebble.install(t);
  const root = await pebble.start(86400);
  await udpServer(t, 7777);
  // Docker sets this in each container.
  writeFileSync("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
  const options = ["--volume", `${VOLUME}:/var/lib/tollbridge`, "--volume", `${pebble.ca}:/ca.pem:ro`, "--add-host", "localhost:127.0.0.1"];
  const command = ["relay", "--domain", "play.test", "--acme", `{directory: "${DIRECTORY}", ca: /ca.pem}`, "wss://0.0.0.0:443", "udp://127.0.0.1:7777"];
  for (const name of ["the first start", "a restart"]) {
    await t.test(name, async (t) => {
      start(t, options, command);
      const player = await until("a certificate", () => connect(t, "wss://127.0.0.1/", { ca: root, servername: "play.test" }));
      assert.deepEqual([await ask(player, "hello"), pebble.orders], ["hello", 1]);
      player.close();
    });
  }
  await podman("volume", "rm", "--force", VOLUME);
});

test("the demo runs on every address, and its link opens the inspector", async (t) => {
  const demo = start(t, [], ["demo", "--listen", "0.0.0.0:8080"]);
  const [, token] = await demo.prints(new RegExp(`http://${ADMIN}/#token=(\\S+)\\n`));
  assert.match(await (await fetch("http://127.0.0.2:8080/")).text(), /<canvas/);
  const routes = (headers) => fetch("http://127.0.0.2:9560/api/v1/routes", { headers });
  assert.equal((await routes({})).status, 401);
  await until("the bots", async () => (await (await routes({ Authorization: `Bearer ${token}` })).json()).routes[0].sessions);
  assert.doesNotMatch(demo.output, /own loopback/);
});

test("the usual mistakes are explained", async (t) => {
  const [folder, server] = [scratch(), "udp://127.0.0.1:7777"];
  const config = join(folder, "private.yaml");
  writeFileSync(config, "", { mode: 0o600 });
  const mount = (source) => ["--volume", `${source}:/config.yaml:ro`];
  for (const [name, options, command, words] of [
    ["a listener on loopback", [], ["relay", "ws://:8348", server], /own loopback.* ws:\/\/0\.0\.0\.0:8348/],
    ["no mount", [], ["run", "/config.yaml"], /\/config\.yaml.*that are mounted/s],
    ["root's own file", mount(config), ["run", "/config.yaml"], /\/config\.yaml.*runs as user 65532/s],
    ["no volume", [], ["relay", "ws://:0", server, "--capture", "kept"], /captures in kept.*writable volume/s],
  ]) {
    await t.test(name, (t) => start(t, options, command).prints(words));
  }
});
