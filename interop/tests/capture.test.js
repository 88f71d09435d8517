import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { test } from "node:test";

import { play } from "../support/openarena.js";
import { ask, connect, udpServer } from "../support/peers.js";
import { run, scratch, until } from "../support/programs.js";
import { metric, startProxy } from "../support/proxy.js";

const CHECKSUMS = ["ip", "udp", "tcp"].flatMap((layer) => ["-o", `${layer}.check_checksum:TRUE`]);
const FAULTY = [
  "_ws.malformed",
  "_ws.expert.severity == error",
  "tcp.analysis.retransmission",
  "tcp.analysis.out_of_order",
  "tcp.analysis.lost_segment",
  "tcp.analysis.ack_lost_segment",
  ...["ip", "udp", "tcp"].map((layer) => `${layer}.checksum.status == "Bad"`),
].join(" || ");

/** That field of each frame that matches `filter`, in a route's one file. */
async function tshark(dir, route, filter, field) {
  const [file, ...more] = readdirSync(dir).filter((name) => name.startsWith(`${route}-`));
  assert.deepEqual(more, []);
  const args = ["-n", "-r", join(dir, file), ...CHECKSUMS, "-Y", filter, "-T", "fields", "-e", field];
  return (await run("tshark", args, { maxBuffer: 64 << 20 })).stdout.split("\n").slice(0, -1);
}

test("tshark finds no fault in a capture of any pairing", async (t) => {
  await udpServer(t, 7777);
  const echo = createServer((socket) => socket.on("error", () => {}).pipe(socket));
  await once(echo.listen(7777, "127.0.0.1"), "listening");
  t.after(() => echo.close());
  const [dir, filter] = [scratch(), join(scratch(), "filter.lua")];
  writeFileSync(filter, 'function on_packet(packet) if packet.data == "cheat" then packet:drop("caught") end end');

  // Each captured route stands between two others, which bring it to the peers that there are.
  const transports = ["ws", "udp", "tcp"];
  const pairings = transports.flatMap((near) => transports.map((far) => [near, far]));
  const cases = pairings.flatMap((pairing) => ["127.0.0.1", "[::1]"].map((host) => [...pairing, host]));
  const routes = {};
  for (const [index, [near, far, host]] of cases.entries()) {
    const hops = [
      `ws://127.0.0.1:${21000 + index}`,
      `${near}://127.0.0.1:${21100 + index}`,
      `${far}://${host}:${21200 + index}`,
      `${far === "udp" ? "udp" : "tcp"}://127.0.0.1:7777`,
    ];
    for (const [hop, name] of ["front", "captured", "back"].entries()) {
      const [listen, upstream] = hops.slice(hop);
      const framing = `${listen}${upstream}`.includes("tcp") ? "u32be" : undefined;
      routes[`${name}${index}`] = { listen, upstream, framing, limits: { packet_size: "1MiB" } };
    }
    Object.assign(routes[`captured${index}`], { capture: { dir }, scripts: [filter] });
  }
  const proxy = await startProxy(t, routes);

  const wordsOf = (near, far) => ["hello", "odd", "x".repeat([near, far].includes("udp") ? 1400 : 200_000), "bye"];
  for (const [index, [near, far]] of cases.entries()) {
    const client = await connect(t, `ws://127.0.0.1:${21000 + index}`);
    client.send(Buffer.from("cheat"));
    for (const word of wordsOf(near, far)) assert.equal(await ask(client, word), word);
  }
  await proxy.stop();

  for (const [index, [near, far, host]] of cases.entries()) {
    const fields = (filter, field) => tshark(dir, `captured${index}`, filter, field);
    const [layer, name] = [far === "udp" ? "udp" : "tcp", `${near} to ${far} on ${host}`];
    assert.deepEqual(await fields(FAULTY, "_ws.expert.message"), [], name);

    const isFramed = layer === "tcp" && [near, far].includes("tcp");
    const length = (word) => (isFramed ? word.length.toString(16).padStart(8, "0") : "");
    const sent = wordsOf(near, far).map((word) => length(word) + Buffer.from(word).toString("hex"));
    const passed = `${layer}.dstport == ${21200 + index} && frame.comment contains "verdict=pass"`;
    assert.ok((await fields(passed, `${layer}.payload`)).join("") === sent.join(""), name);
  }
});

test("tshark dissects as Quake 3 a game that came in over WebSocket", async (t) => {
  const dir = scratch();
  const proxy = await startProxy(t, {
    near: { listen: "udp://127.0.0.1:27961", upstream: "ws://127.0.0.1:8348" },
    far: { listen: "ws://127.0.0.1:8348", upstream: "udp://127.0.0.1:27960", capture: { dir } },
  });
  await play(t, 27961);
  await until("some play", async () => (await metric("capture_packets_total")) >= 200);
  assert.equal(await metric("capture_lost_packets_total"), 0);
  await proxy.stop();

  const fields = (filter, field) => tshark(dir, "far", filter, field);
  // The dissector stumbles over text that has no final zero, in any capture of this game.
  const unterminated = "quake3.connectionless && !(udp.payload contains 00)";
  assert.deepEqual(await fields(`!quake3 || ((${FAULTY}) && !(${unterminated}))`, "frame.number"), []);
  assert.match((await fields("frame.number == 1", "frame.comment"))[0], /from=client .* transport=ws /);
  const handshake = (await fields("quake3.connectionless", "udp.payload")).map((hex) => Buffer.from(hex, "hex"));
  assert.match(handshake.join(), /getchallenge.*challengeResponse.*connect .*connectResponse/s);
  assert.ok((await fields("quake3.game", "frame.number")).length >= 150);
});
