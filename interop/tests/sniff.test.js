import assert from "node:assert/strict";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { WebSocketServer } from "ws";

import { play } from "../support/openarena.js";
import { ask, connect } from "../support/peers.js";
import { Program, run, scratch, until } from "../support/programs.js";

const { TOLLBRIDGE } = process.env;

/** The packets in the output of `--json`, without what depends on who captured them. */
function packets(output) {
  const lines = output.split("\n").filter((line) => line.startsWith("{") && line.endsWith("}"));
  return lines.map((line) => ({ ...JSON.parse(line), time: null, index: null }));
}

/** Starts a program, and waits until its packet socket is bound. */
async function sniffing(t, command, args) {
  const bound = () => readFileSync("/proc/net/packet", "utf8").match(/^\w+ +\d+ +\d+ +0003 /gm)?.length ?? 0;
  const before = bound();
  const program = new Program(t, command, args);
  await until(`${command} to sniff`, () => bound() > before);
  return program;
}

const sniff = (t, name, ...flags) => sniffing(t, TOLLBRIDGE, ["inspect", "--json", "--interface", name, ...flags]);

/** Sends one datagram of `length` bytes. */
async function send(length, port, address) {
  const socket = createSocket("udp4");
  await new Promise((resolve) => socket.send(Buffer.alloc(length), port, address, resolve));
  socket.close();
}

test("a live game on loopback decodes as its capture does", async (t) => {
  const file = join(scratch(), "game.pcapng");
  const live = await sniff(t, "lo", "--port", "27960");
  const dumpcap = new Program(t, "dumpcap", ["-i", "lo", "-w", file]);
  await dumpcap.prints(/^File: /m);
  const { server, client } = await play(t, 27960);
  await until("some play", () => packets(live.output).length > 300);
  await client.stop();
  await server.stop();

  const inspect = () => run(TOLLBRIDGE, ["inspect", file, "--json", "--port", "27960"], { maxBuffer: 1 << 28 });
  await send(1234, 27960, "127.0.0.1");
  await until("the last packet to be shown", () => packets(live.output).at(-1).len === 1234);
  await until("the last packet to be saved", async () => packets((await inspect()).stdout).at(-1).len === 1234);
  await dumpcap.stop();
  await live.stop("SIGINT");

  assert.equal(await live.exited, 0);
  assert.match(live.output, /"connectResponse"/);
  assert.deepEqual(packets(live.output), packets((await inspect()).stdout));
});

test("a compressed WebSocket is read as its messages", async (t) => {
  const live = await sniff(t, "lo", "--port", "8349");
  const perMessageDeflate = { threshold: 0 };
  const server = new WebSocketServer({ host: "127.0.0.1", port: 8349, perMessageDeflate });
  t.after(() => server.close());
  server.on("connection", (peer) => peer.on("message", (message) => peer.send(message)));
  await once(server, "listening");
  const socket = await connect(t, "ws://127.0.0.1:8349", { perMessageDeflate });
  assert.equal(socket.extensions, "permessage-deflate");
  for (const length of [5, 3000, 3000, 200_000]) await ask(socket, "a".repeat(length));

  await until("every message to be shown", () => packets(live.output).length >= 8);
  const lengths = packets(live.output).map((packet) => packet.len);
  assert.deepEqual(lengths, [5, 5, 3000, 3000, 3000, 3000, 200_000, 200_000]);
});

test("an interface with no Ethernet header shows what leaves by it", async (t) => {
  // A tunnel has a carrier only while a program holds it, and this one reads nothing.
  const hold = `import fcntl, os, signal, struct
fcntl.ioctl(os.open("/dev/net/tun", os.O_RDWR), 0x400454CA, struct.pack("16sH", b"tun0", 0x1001))
print("made", flush=True)
signal.pause()`;
  await new Program(t, "/usr/bin/python3", ["-c", hold]).prints(/made/);
  await run("ip", ["address", "add", "192.0.2.1/24", "dev", "tun0"]);
  await run("ip", ["link", "set", "tun0", "up"]);
  const live = await sniff(t, "tun0", "--port", "7777");
  await send(3000, 7777, "192.0.2.2");
  await live.prints(/"len":3000\b/);
});

test("without the capability, the error names it", async () => {
  const without = ["--bounding-set", "-net_raw", "--inh-caps", "-net_raw"];
  const attempt = run("setpriv", [...without, TOLLBRIDGE, "inspect", "--interface", "lo"]);
  await assert.rejects(attempt, { code: 1, stderr: /without CAP_NET_RAW.*setcap cap_net_raw\+ep.*--user 0 --cap-add NET_RAW/ });
});

test("an unknown interface gets a list of those there are", async () => {
  const attempt = run(TOLLBRIDGE, ["inspect", "--interface", "eth9"]);
  await assert.rejects(attempt, { code: 1, stderr: /no interface "eth9"; there are: lo\b/ });
});
