import assert from "node:assert/strict";
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { ask, connect, tcpServer, udpServer } from "../support/peers.js";
import { inRepository, run, scratch } from "../support/programs.js";
import { startCommand, startProxy } from "../support/proxy.js";

const home = scratch();
const env = { PATH: process.env.PATH, HOME: home, LC_ALL: "C.UTF-8" };
const tollbridge = (...args) => run(process.env.TOLLBRIDGE, args, { env });
await tollbridge("wireshark", "install");

async function tshark(...args) {
  const { stdout, stderr } = await run("tshark", ["-n", ...args], { env, timeout: 60_000, maxBuffer: 64 << 20 });
  assert.doesNotMatch(stdout + stderr, /Lua|Error by extcap/);
  return stdout;
}

/** For each frame that matches `filter`, the values of each of these fields. */
async function select(file, filter, ...fields) {
  const json = await tshark("-r", file, "-Y", filter, "-T", "json", ...fields.flatMap((field) => ["-e", field]));
  return JSON.parse(json).map((frame) => fields.map((field) => frame._source.layers[field] ?? []));
}

const settings = (values) => Object.entries(values).flatMap(([key, it]) => ["-o", `extcap.tollbridge.${key}:${it}`]);

/** Captures `count` packets to a file. `traffic` runs once the capture has started. */
async function captureLive(proxy, count, options, traffic = () => {}) {
  const file = join(scratch(), "live.pcapng");
  proxy.output = "";
  await Promise.all([
    tshark("-i", "tollbridge", ...settings(options), "-c", String(count), "-w", file),
    proxy.prints(/started a live capture/).then(traffic),
  ]);
  return file;
}

test("tshark selects a real game's login, and keeps its own dissection", async () => {
  const file = join(scratch(), "decoded.pcapng");
  await tollbridge("inspect", inRepository("tests/inspect/openarena.pcap"), "--write", file);
  const filter = 'tollbridge.message == "connect" && tollbridge.session == 1 && quake3';
  const found = await select(file, filter, "frame.number", "tollbridge.protocol", "tollbridge.verdict");
  assert.deepEqual(found, [[["3"], ["quake3"], ["pass"]]]);
  assert.match(await tshark("-r", file, "-c", "1"), /quake3 \d+ getchallenge challenge=-934899732\n/);
  assert.equal(await tshark("-r", inRepository("tests/inspect/openarena.pcap"), "-Y", "tollbridge"), "");
});

test("tshark captures live from the demo, and shows its schema's fields", async (t) => {
  const demo = await startCommand(t, ["demo"]);
  const file = await captureLive(demo, 200, { route: "demo" });
  const cheating = 'tollbridge.field == "Input.speed=60" && tollbridge.replaced';
  const [[[session], name, [info]]] = await select(file, cheating, "tollbridge.session", "tollbridge.name", "_ws.col.Info");
  assert.deepEqual(name, ["Mallory"]);
  assert.match(info, /^<Mallory> Input speed=60 heading=\d+ /);
  const tree = await tshark("-r", file, "-Y", 'tollbridge.message == "Snapshot"', "-O", "tollbridge");
  assert.match(tree, /^ {4}Message: Snapshot\n {8}you: \d+\n {8}ships\n {12}\[0\]\n {16}id: \d+\n {16}at\n {20}x: \d+$/m);

  const one = await captureLive(demo, 20, { route: "demo", session });
  assert.deepEqual(await select(one, "", "tollbridge.session"), Array(20).fill([[session]]));
});

test("with the token, a Lua decoder's text stays text, and secrets stay in the proxy", async (t) => {
  await tcpServer(t, 7777, (socket) => socket.pipe(socket));
  const [folder, token] = [scratch(), "a-long-and-secret-token"];
  const [tokenfile, decoder, filter] = ["token", "chat.lua", "filter.lua"].map((name) => join(folder, name));
  writeFileSync(tokenfile, `${token}\n`);
  writeFileSync(decoder, 'protocol = "chat" function decode(data) return {messages = {{name = "Say", fields = {text = data}}}} end');
  writeFileSync(filter, 'function on_packet(packet) if packet.data == "cheat" then packet:drop("too fast") end end');
  const game = { listen: "ws://127.0.0.1:8080", upstream: "tcp://127.0.0.1:7777", framing: "u16be", decoder, scripts: [filter] };
  const proxy = await startProxy(t, { game }, undefined, { admin: { listen: "127.0.0.1:9561", token } });
  const admin = "127.0.0.1:9561";
  await assert.rejects(tshark("-i", "tollbridge", ...settings({ admin })), /wants its `admin.token`/);

  const odd = "%s%n%41 message=Login verdict=drop\n\0\x1b[2J\u202e<b>é";
  const file = await captureLive(proxy, 5, { admin, tokenfile }, async () => {
    const client = await connect(t, game.listen);
    client.send(Buffer.from("cheat"));
    for (const text of [odd, "password=sesame"]) await ask(client, text);
  });
  const shown = String.raw`%s%n%41 message=Login verdict=drop\n\u{0}\u{1b}[2J\u{202e}<b>é`;
  const fields = ["tollbridge.message", "tollbridge.field", "tollbridge.verdict", "tollbridge.reason", "_ws.col.Info"];
  assert.deepEqual(await select(file, 'tollbridge.from == "client"', ...fields), [
    [["Say"], ["Say.text=cheat"], ["drop"], ["too fast"], ["[drop: too fast] Say text=cheat"]],
    [["Say"], [`Say.text=${shown}`], ["pass"], [], [`Say text=${shown}`]],
    [["Say"], ["Say.text=password=***"], ["pass"], [], ["Say text=password=***"]],
  ]);
  assert.deepEqual(await select(file, 'frame contains "sesame" || tcp.analysis.flags', "frame.number"), []);
  assert.equal((await select(file, "tollbridge.redacted", "frame.number")).length, 2);
});

test("a proxy's own file shows its verdicts, and comments that others wrote break nothing", async (t) => {
  await udpServer(t, 7777);
  const dir = scratch();
  const game = { listen: "ws://127.0.0.1:8080", upstream: "udp://127.0.0.1:7777", capture: { dir } };
  const proxy = await startProxy(t, { game });
  const client = await connect(t, game.listen);
  for (const word of ["one", "two"]) await ask(client, word);
  await proxy.stop();
  const [own, edited] = [join(dir, readdirSync(dir)[0]), join(scratch(), "edited.pcapng")];
  assert.deepEqual(await select(own, "", "tollbridge.verdict"), Array(4).fill([["pass"]]));

  const comments = [
    "Bob lagged here",
    "session=x verdict=pass",
    `session=${"9".repeat(30)} verdict=%00%ff% protocol=%0a .${"a.".repeat(9000)}=1 .=2 .[=3 ..=4 message= = reason=%s`,
  ];
  const bare = inRepository("tests/inspect/openarena.pcap");
  await run("editcap", ["-r", ...comments.flatMap((text, index) => ["-a", `${index + 1}:${text}`]), bare, edited, "1-3"]);
  assert.equal((await tshark("-r", edited, "-V")).match(/^Tollbridge$/gm).length, 1);
});
