import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { agree, redisCli, singleUseTicket, startLink, startMember, startRedis, startStrictLink } from "../support/fleet.js";
import { udpServer } from "../support/peers.js";
import { inRepository, run, scratch, until } from "../support/programs.js";

const isUp = (member) => member.metric("up");

/** Three proxies, the last of which reaches Redis over a link that can fail. */
async function startFleet(t) {
  await udpServer(t, 7777);
  const [redis, link] = [await startRedis(t), await startLink(t, 6380)];
  const all = await Promise.all([startMember(t, 0), startMember(t, 1), startMember(t, 2, "redis://localhost:6380")]);
  await agree(all, 1, isUp);
  return { redis, link, all };
}

/** Has each proxy offered ten times `rate`, and gives the share of the limit that passed in all. */
async function offer(members, limiter, { rate, burst, seconds }) {
  let [sent, answered, passed] = [0, 0, 0];
  const [key, sockets] = [members.length, await Promise.all(members.map((it) => it.connect("/open")))];
  const count = (reply) => {
    answered++;
    if (String(reply) === "true") passed++;
  };
  sockets.forEach((socket) => socket.on("message", count));
  const start = performance.now();
  for (let elapsed = 0; elapsed < seconds; elapsed = (performance.now() - start) / 1000) {
    for (; sent < elapsed * rate * 10; sent++) sockets.forEach((it) => it.send(Buffer.from(`take ${limiter} ${key}`)));
    await sleep(2);
  }
  await until("every answer", () => answered === sent * sockets.length);
  return passed / (burst + rate * seconds);
}

/** Numbered packets through every proxy, until the function that this gives checks them all. */
async function startTraffic(members) {
  const sockets = await Promise.all(members.map((it) => it.connect("/open")));
  const echoes = sockets.map(() => []);
  sockets.forEach((socket, n) => socket.on("message", (reply) => echoes[n].push(Number(reply))));
  const sent = [];
  const timer = setInterval(() => {
    sockets.forEach((socket) => socket.send(Buffer.from(`${sent.length}`)));
    sent.push(sent.length);
  }, 20).unref();
  return async () => {
    clearInterval(timer);
    await until("every echo", () => echoes.every((it) => it.length >= sent.length));
    echoes.forEach((it) => assert.deepEqual(it, sent));
    return sent.length * sockets.length;
  };
}

test("bans, keys and tickets hold on every proxy", async (t) => {
  const { all } = await startFleet(t);
  const [a, b, c] = all;

  await t.test("an operator's keys, and the name of a ban", async () => {
    await a.cli("store", "set", "slots", "41");
    await agree(all, 41, (it) => it.ask("get slots"));
    assert.equal(String(await b.ask("incr slots")), "42");
    await a.cli("store", "set", "bytes", "ff00", "--type", "hex", "--ttl", "1h");
    await agree(all, "ff00", async (it) => (await (await it.page("/api/v1/store/bytes")).json()).value);
    await agree(all, "42\n", async (it) => (await it.cli("store", "get", "slots")).stdout);
    await c.cli("store", "delete", "slots");
    await agree(all, "nil", (it) => it.ask("get slots"));

    await a.cli("ban", "127.0.0.99", "--name", "Bob", "--reason", "aimbot");
    await agree(all, "127.0.0.99", (it) => it.bans());
    assert.match(await redisCli("get", "tollbridge:1:ban:127.0.0.99/32"), / saimbot\nBob$/);
    await b.cli("unban", "--name", "bob");
    await agree(all, "", (it) => it.bans());
  });

  const sessions = await Promise.all(all.map((it) => it.connect("/open", "127.0.0.2")));
  const closings = sessions.map((it) => it.closed.then(() => performance.now()));
  await a.cli("ban", "127.0.0.2");
  const [here, ...elsewhere] = await Promise.all(closings);
  t.diagnostic(`the ban closed the others' sessions after ${(Math.max(...elsewhere) - here).toFixed(0)} ms`);
  const late = await startMember(t, 3);
  for (const member of [late, ...all]) {
    assert.equal(await member.knock("/open", "127.0.0.2"), "403");
    assert.deepEqual(await member.bans(), ["127.0.0.2"]);
  }
  await b.cli("unban", "127.0.0.2");
  await agree(all, "open", (it) => it.knock("/open", "127.0.0.2"));

  await a.ask("set map dust");
  await agree(all, "dust", (it) => it.ask("get map"));
  await c.ask("set map");
  await agree(all, "nil", (it) => it.ask("get map"));
  await a.ask("incr kills 9007199254740993");
  for (let round = 0; round < 100; round++) await Promise.all(all.map((it) => it.ask("incr kills")));
  await agree(all, "9007199254741293", (it) => it.ask("get kills"));

  for (let round = 0; round < 5; round++) {
    const path = `/paid?ticket=${await singleUseTicket()}`;
    assert.deepEqual((await Promise.all(all.map((it) => it.knock(path)))).sort(), ["403", "403", "open"]);
  }
  const path = `/paid?ticket=${await singleUseTicket()}`;
  assert.equal(await a.knock(`${path}&refuse=1`), "403");
  await agree([b], "open", (it) => it.knock(path));
  assert.equal(await a.knock(path), "403");

  assert.equal(await a.knock("/to/tcp/127.0.0.1/6379"), "403");
  await a.program.prints(/own_address/);
  for (const key of (await redisCli("keys", "*")).split("\n")) {
    assert.match(key, /^tollbridge:1:/);
    assert.equal((await redisCli("pttl", key)) === "-1", key === "tollbridge:1:key:kills", key);
  }
  await late.ask("set farewell bye");
  await late.program.stop();
  await agree(all, "bye", (it) => it.ask("get farewell"));
});

test("a record that Redis refuses to read is not taken for missing", async (t) => {
  const { all } = await startFleet(t);
  await all[0].ask("incr kills");
  await all[0].ask("incr kills");
  await agree(all, "2", (it) => it.ask("get kills"));
  await redisCli("acl", "setuser", "default", "-getrange");
  await all[0].ask("incr kills");
  await agree([all[0]], true, async (it) => (await it.metric("errors_total")) > 1);
  assert.match(await redisCli("get", "tollbridge:1:key:kills"), / i2$/);
});

test("a ban outlasts a refused command, a lifting lasts a day, and a ticket's record outlasts the ticket", async (t) => {
  const { all } = await startFleet(t);
  const life = async (pattern) => Number(await redisCli("pttl", await redisCli("keys", `tollbridge:1:${pattern}`))) / 1000;
  await redisCli("acl", "setuser", "default", "-set");
  await all[0].cli("ban", "127.0.0.2", "--for", "5m");
  await agree([all[0]], true, async (it) => (await it.metric("errors_total")) > 1);
  await redisCli("acl", "setuser", "default", "+set");
  await agree(all, "127.0.0.2", (it) => it.bans());

  await all[1].cli("unban", "127.0.0.2");
  await agree(all, "", (it) => it.bans());
  assert.ok((await life("ban:*")) > 86_000);
  await agree(all, 1, isUp);
  assert.equal(await all[0].knock(`/paid?ticket=${await singleUseTicket()}`), "open");
  assert.ok((await life("ticket:*")) > 305, "a ticket is good for 300 s");
});

test("a fleet limit holds within 20%, on one proxy or over three", async (t) => {
  const { all } = await startFleet(t);
  const terms = { fast: { rate: 20, burst: 20, seconds: 15 }, slow: { rate: 2, burst: 2, seconds: 15 } };
  const runs = Object.keys(terms).flatMap((limiter) => [all.slice(0, 1), all].map((members) => ({ limiter, members })));
  const shares = await Promise.all(runs.map(({ limiter, members }) => offer(members, limiter, terms[limiter])));
  runs.forEach(({ limiter, members }, n) => {
    t.diagnostic(`${terms[limiter].rate} a second on ${members.length}: ${(100 * shares[n]).toFixed(1)}% of the limit`);
  });
  shares.forEach((share) => assert.ok(Math.abs(share - 1) <= 0.2, String(shares)));
});

for (const signal of ["SIGKILL", "SIGSTOP"]) {
  test(`${signal} of Redis loses no packet, and all agree again afterwards`, async (t) => {
    const { redis, all } = await startFleet(t);
    const [a, b, c] = all;
    const [spent, fresh] = [`/paid?ticket=${await singleUseTicket()}`, `/paid?ticket=${await singleUseTicket()}`];
    assert.equal(await a.knock(spent), "open");
    await Promise.all([a.cli("ban", "127.0.0.2"), a.cli("ban", "127.0.0.3"), a.ask("incr kills 10")]);
    await agree(all, "127.0.0.2,127.0.0.3", (it) => it.bans());
    await agree(all, 10, (it) => it.ask("get kills"));
    const checkTraffic = await startTraffic(all);

    redis.signal(signal);
    assert.equal(await a.knock(fresh), "503");
    await agree(all, 0, isUp);
    assert.equal(await a.knock(spent), "403");
    for (const member of all) {
      assert.equal(await member.knock("/open", "127.0.0.2"), "403");
      assert.equal(await member.knock(fresh), "503");
      assert.equal((await member.page("/readyz")).status, 200);
      for (const answer of ["true", "true", "true", "false"]) assert.equal(await member.ask("take scarce x"), answer);
      await member.ask("incr kills");
    }
    await Promise.all([b.cli("unban", "127.0.0.3"), c.cli("ban", "127.0.0.4"), a.ask("set map dust")]);
    await agree(all, true, async (it) => (await it.metric("errors_total")) > 0);
    await agree(all, true, async (it) => (await it.metric("pending_changes")) > 0);

    if (signal === "SIGSTOP") redis.signal("SIGCONT");
    else await startRedis(t);
    await agree(all, 1, isUp);
    await agree(all, 0, (it) => it.metric("pending_changes"));
    const everyone = [...all, await startMember(t, 3)];
    await agree(everyone, "127.0.0.2,127.0.0.4", (it) => it.bans());
    await agree(everyone, 13, (it) => it.ask("get kills"));
    await agree(everyone, "dust", (it) => it.ask("get map"));
    assert.equal(await everyone[3].knock(spent), "403");
    assert.equal(await b.knock(fresh), "open");
    t.diagnostic(`all ${await checkTraffic()} packets came back`);
  });
}

test("a lost reply counts once, and a proxy that was cut off brings nothing back", async (t) => {
  const { link, all } = await startFleet(t);
  const [a, b, c] = all;
  link.fatalWord = "key:kills";
  await c.ask("incr kills 5");
  await agree([c], 1, (it) => it.metric("errors_total"));
  await c.ask("incr kills 1");
  await agree(all, 6, (it) => it.ask("get kills"));

  await agree(all, 1, isUp);
  link.fatalWord = "ticket:";
  const path = `/paid?ticket=${await singleUseTicket()}`;
  assert.equal(await c.knock(path), "503");
  await agree([a], "open", (it) => it.knock(path));

  await Promise.all([a.cli("ban", "127.0.0.2"), a.ask("set map dust")]);
  await agree(all, "127.0.0.2,dust", async (it) => [await it.bans(), await it.ask("get map")]);
  link.cut();
  await Promise.all([b.cli("unban", "127.0.0.2"), b.ask("set map")]);
  await agree([a], ",nil", async (it) => [await it.bans(), await it.ask("get map")]);
  await redisCli("flushall");
  await redisCli("set", "tollbridge:1:ban:127.0.0.9/32", "not a record");
  await redisCli("lpush", "tollbridge:1:key:kills", "not a string");
  link.isCut = false;
  await agree(all, 1, isUp);
  const everyone = [...all, await startMember(t, 3)];
  await agree(everyone, ",nil,6", async (it) => [await it.bans(), await it.ask("get map"), await it.ask("get kills")]);

  // A change that the feed no longer has.
  const [stamp, ends] = [Date.now() * 1000, Date.now() + 600_000];
  await redisCli("set", "tollbridge:1:ban:127.0.0.5/32", `${stamp} 0 ${ends} ${ends} scheat`);
  await redisCli("hincrby", "tollbridge:1:head", "serial", "1");
  await agree(everyone, "127.0.0.5", (it) => it.bans());
});

test("what no proxy wrote is skipped and counted, and syncing goes on", async (t) => {
  const { all } = await startFleet(t);
  const [feed, head] = ["tollbridge:1:feed", "tollbridge:1:head"];
  const serial = () => redisCli("hget", head, "serial");
  const errors = async () => (await Promise.all(all.map((it) => it.metric("errors_total")))).reduce((a, b) => a + b);
  const publish = `redis.call("XADD", KEYS[1], redis.call("HINCRBY", KEYS[2], "serial", 1) .. "-0", ARGV[1], ARGV[2])`;
  const intrusions = {
    "an entry with an id from the clock": () => redisCli("xadd", feed, "*", "hello", "world"),
    "an entry with the last id of all": () => redisCli("xadd", feed, "18446744073709551615-18446744073709551615", "a", "b"),
    "an entry with the next id": async () => redisCli("xadd", feed, `${Number(await serial()) + 1}-0`, "a", "b"),
    "an entry that names nothing": () => redisCli("eval", publish, "2", feed, head, "hello", "world"),
    "a string in the feed's place": () => redisCli("set", feed, "hello"),
    "a serial that has gone back": () => redisCli("hset", head, "serial", "1"),
    "a string in a proxy's place": async () => redisCli("set", await redisCli("keys", "tollbridge:1:proxy:*"), "hello"),
    "a record that is none": async () => {
      await redisCli("set", "tollbridge:1:key:other", "hello");
      await redisCli("eval", publish, "2", feed, head, "name", "key:other");
    },
  };
  let count = 0;
  const staysInSync = async () => {
    await all[0].ask("incr kills");
    await agree(all, ++count, (it) => it.ask("get kills"));
    await agree(all, 1, isUp);
  };
  await staysInSync();
  for (const [what, intrude] of Object.entries(intrusions)) {
    const before = await errors();
    await intrude();
    await staysInSync();
    await until(`${what} to be counted`, async () => (await errors()) > before);
  }
  await redisCli("xadd", feed, `${await serial()}-1`, "hello", "world");
  await staysInSync();
  await redisCli("hset", head, "serial", `00${await serial()}`);
  await staysInSync();
  await all[0].program.prints(/skipped values in Redis that no proxy wrote/);
  for (const { program } of all) assert.doesNotMatch(program.output, /cannot sync/);
});

/** What hosted and compatible servers ask of a script. */
const SCRIPT_RULES = {
  "a cluster of one shard": { isCluster: true, review() {} },
  "ElastiCache Serverless": {
    isCluster: true,
    review(words) {
      // In a cluster, Redis itself keeps a script that has this line to one slot.
      if (words[0] === "SCRIPT") words[2] = `#!lua\n${words[2]}`;
      return words[0] === "EVALSHA" && words[2] === "0" && "Lua scripts without any input keys are not supported.";
    },
  },
  Dragonfly: {
    review: ([name, , script]) =>
      name === "SCRIPT" && !script.startsWith("--!df flags=allow-undeclared-keys\n") && "script tried accessing undeclared key",
  },
};

for (const [server, { isCluster, review }] of Object.entries(SCRIPT_RULES)) {
  test(`a fleet works under the rules for scripts of ${server}`, async (t) => {
    await udpServer(t, 7777);
    await startRedis(t, "--cluster-enabled", isCluster ? "yes" : "no");
    if (isCluster) {
      await redisCli("cluster", "addslotsrange", "0", "16383");
      await until("the cluster", async () => (await redisCli("cluster", "info")).includes("cluster_state:ok"));
    }
    await startStrictLink(t, 6380, review);
    const start = (n) => startMember(t, n, "redis://127.0.0.1:6380");
    const [a, b] = [await start(0), await start(1)];
    await agree([a, b], 1, isUp);
    await Promise.all([a.cli("ban", "127.0.0.2"), a.ask("incr {odd}key 7"), b.ask("take fast x")]);
    const path = `/paid?ticket=${await singleUseTicket()}`;
    assert.deepEqual([await a.knock(path), await b.knock(path)], ["open", "403"]);
    await agree([b, await start(2)], "127.0.0.2,7", async (it) => [await it.bans(), await it.ask("get {odd}key")]);
    assert.equal(await redisCli("exists", `tollbridge:1:${isCluster ? "{fleet}:" : ""}ban:127.0.0.2/32`), "1");
    assert.doesNotMatch(a.program.output + b.program.output, /cannot sync/);
  });
}

test("TLS, a password, a database, and the manual's ACL", async (t) => {
  const [folder, password] = [scratch(), "s3cr3t/p@ss"];
  const [cert, key, other] = ["cert", "key", "other"].map((name) => join(folder, name));
  for (const file of [other, cert]) {
    const kind = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=redis".split(" ");
    const extensions = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"];
    await run("openssl", [...kind, ...extensions, "-keyout", key, "-out", file]);
  }
  const manual = readFileSync(inRepository("docs/reference/redis.md"), "utf8");
  const rules = /^user tollbridge on >PASSWORD (.*)$/m.exec(manual)[1].split(" ");
  const tls = ["--port", "0", "--tls-port", "6379", "--tls-cert-file", cert, "--tls-key-file", key];
  const users = ["--user", "default", "off", "--user", "tollbridge", "on", `>${password}`, ...rules];
  await udpServer(t, 7777);
  await startRedis(t, ...tls, "--tls-auth-clients", "no", ...users);

  const start = (n, login, ca) =>
    startMember(t, n, `rediss://${login}localhost/3`, { SSL_CERT_FILE: ca, SSL_CERT_DIR: "" });
  const login = `tollbridge:${encodeURIComponent(password)}@`;
  const [a, b] = [await start(0, login, cert), await start(1, login, cert)];
  await Promise.all([a.ask("incr kills 7"), b.ask("take fast x")]);
  await agree([b], 7, (it) => it.ask("get kills"));
  assert.equal(await a.knock(`/paid?ticket=${await singleUseTicket()}`), "open");
  assert.doesNotMatch(a.program.output + b.program.output, /s3cr3t|NOPERM|cannot sync/);

  const mistakes = [
    ["tollbridge:s3cr3t@", cert, /does not accept the user and password/],
    ["", cert, /wants a password/],
    [login, other, /certificate is not accepted/],
  ];
  for (const [n, [login, ca, complaint]] of mistakes.entries()) {
    const member = await start(2 + n, login, ca);
    await member.program.prints(complaint);
    assert.equal(await isUp(member), 0);
    assert.doesNotMatch(member.program.output, /s3cr3t/);
  }
});

test("an upgrade loses no change that Redis has yet to take, and one to Redis no spent ticket", async (t) => {
  const { link, all: [a, , c] } = await startFleet(t);
  link.cut();
  await c.cli("ban", "127.0.0.9");
  await c.cli("upgrade");
  assert.deepEqual(await c.bans(), ["127.0.0.9"]);
  link.isCut = false;
  await agree([a, c], "127.0.0.9", (it) => it.bans());

  const alone = await startMember(t, 3, `file://${scratch()}`);
  const path = `/paid?ticket=${await singleUseTicket()}`;
  assert.equal(await alone.knock(path), "open");
  writeFileSync(alone.config, readFileSync(alone.config, "utf8").replace(/file:[^"]*/, "redis://127.0.0.1"));
  await alone.cli("upgrade");
  await agree([alone], "127.0.0.9", (it) => it.bans());
  assert.equal(await alone.knock(path), "403");

  const spentInRedis = `/paid?ticket=${await singleUseTicket()}`;
  assert.equal(await alone.knock(spentInRedis), "open");
  writeFileSync(alone.config, readFileSync(alone.config, "utf8").replace("redis://127.0.0.1", "redis://127.0.0.1/1"));
  await alone.cli("upgrade");
  assert.equal(await alone.knock(`/paid?ticket=${await singleUseTicket()}`), "open");
  assert.equal(await alone.knock(spentInRedis), "403");
});
