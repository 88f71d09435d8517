import assert from "node:assert/strict";
import { existsSync, readFileSync, readlinkSync } from "node:fs";
import { test } from "node:test";

import { ask, connect, udpServer } from "../support/peers.js";
import { inRepository, Program, run } from "../support/programs.js";
import { READY } from "../support/proxy.js";

const PODMAN = inRepository("interop/image/podman");
const IMAGE = "localhost/tollbridge-interop";
const CONTAINER = `tollbridge-interop-${process.pid}`;

const podman = async (...args) => (await run(PODMAN, args)).stdout;
const inspect = async (kind, name) => JSON.parse(await podman(kind, "inspect", name))[0];

/** Answers a DNS query: every name has the address 127.0.0.1, and no other record. */
function resolveToLoopback(query) {
  const reply = Buffer.from(query.subarray(0, query.indexOf(0, 12) + 5));
  const wantsIpv4 = reply.readUInt16BE(reply.length - 4) === 1;
  reply.set([0x81, 0x80, 0, 1, 0, Number(wantsIpv4), 0, 0, 0, 0], 2);
  const record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1];
  return Buffer.concat([reply, Buffer.from(wantsIpv4 ? record : [])]);
}

test("the image works in a locked-down container", async (t) => {
  await udpServer(t, 7777);
  const queries = await udpServer(t, 53, resolveToLoopback);
  t.after(() => podman("rm", "--force", "--ignore", CONTAINER));
  // The "host" network is the suite's own. Podman's health timers would need systemd.
  const container = new Program(t, PODMAN, [
    ...["run", "--name", CONTAINER, "--pull", "never", "--network", "host", "--no-healthcheck"],
    ...["--read-only", "--read-only-tmpfs=false", "--cap-drop", "all"],
    ...["--dns", "127.0.0.1", "--dns-search", ".", "--add-host", "listed.test:127.0.0.1"],
    ...[IMAGE, "relay", "ws://0.0.0.0:8348", "path"],
    ...["--allow", "udp://listed.test:7777", "--allow", "udp://served.test:7777"],
  ]);
  await container.prints(READY);
  const image = await inspect("image", IMAGE);
  const proc = `/proc/${(await inspect("container", CONTAINER)).State.Pid}`;
  const [form, ...check] = (image.Healthcheck ?? image.HealthCheck).Test;
  const join = (t, host) => connect(t, `ws://127.0.0.1:8348/udp/${host}/7777`);
  t.diagnostic(`the image is ${(image.Size / 1e6).toFixed(1)} MB`);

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
    assert.equal(await ask(await join(t, "listed.test"), "hello"), "hello");
    assert.equal(queries.length, 0);
    assert.equal(await ask(await join(t, "served.test"), "hello"), "hello");
    assert.ok(queries.some((query) => query.includes("served")));
  });

  await t.test("its health check passes, and its admin port is on every address", async () => {
    assert.equal(form, "CMD");
    assert.equal(await podman("exec", CONTAINER, ...check), "ready\n");
    assert.equal((await fetch("http://127.0.0.2:9560/healthz")).status, 200);
  });

  await t.test("SIGTERM closes sessions with 1001 and exits with 0", async (t) => {
    const player = await join(t, "listed.test");
    assert.equal(await ask(player, "hello"), "hello");
    await podman("kill", "--signal", "TERM", CONTAINER);
    assert.equal(await player.closed, 1001);
    assert.equal(await container.exited, 0);
  });
});
