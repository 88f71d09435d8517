import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { test } from "node:test";

import {
  becomes, blockDirectPaths, echoGame, figure, GAME, JOIN, outcome, player, secondAddress, startRendezvous, VIA, WILDCARD,
} from "../support/hosting.js";
import { ask } from "../support/peers.js";

const ELSEWHERE = await secondAddress();
const COOKIE = Buffer.from("2112a442", "hex");
const bindingRequest = (id) => Buffer.concat([Buffer.of(0, 1, 0, 0), COOKIE, Buffer.from(String(id).padStart(12))]);

/** It is connected, so it hears only what comes from the address that it asked. */
async function stranger(t, host) {
  const socket = createSocket(host.includes(":") ? "udp6" : "udp4");
  t.after(() => socket.close());
  socket.heard = [];
  socket.on("message", (packet) => socket.heard.push(packet)).connect(3478, host);
  await once(socket, "connect");
  return socket;
}

/** The address, in hexadecimal, and the port in the answer's XOR-MAPPED-ADDRESS. */
async function mapped(socket) {
  const request = bindingRequest("who am I");
  socket.send(request);
  const [answer] = await once(socket, "message", { signal: AbortSignal.timeout(30_000) });
  const header = [answer.readUInt16BE(0), answer.readUInt16BE(2), answer.subarray(4, 20)];
  assert.deepEqual(header, [0x0101, answer.length - 20, request.subarray(4)]);
  assert.equal(answer.readUInt16BE(20), 0x0020);
  const address = answer.subarray(28, 24 + answer.readUInt16BE(22)).map((byte, index) => byte ^ request[4 + index]);
  return [address.toString("hex"), answer.readUInt16BE(26) ^ COOKIE.readUInt16BE()];
}

const [FOUR, SIX] = ["7f000001", "1".padStart(32, "0")];
for (const [listen, host, address] of [
  [VIA, "127.0.0.1", FOUR],
  [WILDCARD, "127.0.0.2", FOUR],
  ["[::1]:3478", "::1", SIX],
  ["[::]:3478", "127.0.0.2", FOUR],
]) {
  test(`a rendezvous on ${listen} answers STUN at ${host}, and carries a game`, async (t) => {
    await echoGame(t, "udp");
    const rendezvous = await startRendezvous(t, { listen });
    const socket = await stranger(t, host);
    assert.deepEqual(await mapped(socket), [address, socket.address().port]);
    await becomes(() => figure("stun_answers_total"), 1);

    const via = host.includes(":") ? `[${host}]:3478` : `${host}:3478`;
    await blockDirectPaths(t);
    await rendezvous.host(GAME.udp, { via });
    assert.equal(await ask(await player(t, (await rendezvous.join(JOIN.udp, { via })).url), "hello"), "hello");
  });
}

test("it rations STUN answers for each address", async (t) => {
  await startRendezvous(t, { listen: WILDCARD });
  const [greedy, other, started] = [await stranger(t, "127.0.0.1"), await stranger(t, ELSEWHERE), Date.now()];
  for (let batch = 0; batch < 10; batch++) {
    for (let count = 0; count < 50; count++) greedy.send(bindingRequest(count));
    await mapped(other);
  }
  await becomes(async () => (await figure("stun_answers_total")) - greedy.heard.length, 10);
  const allowed = 64 + (20 * (Date.now() - started)) / 1000;
  assert.ok(greedy.heard.length >= 64 && greedy.heard.length <= allowed, `${greedy.heard.length} answers`);
});

test("it gives garbage no reply, and goes on", async (t) => {
  const rendezvous = await startRendezvous(t, { listen: WILDCARD });
  const [socket, pacer] = [await stranger(t, "127.0.0.1"), await stranger(t, ELSEWHERE)];
  const request = bindingRequest(0);
  const garbage = Array.from(request, (_, length) => request.subarray(0, length));
  garbage.push(Buffer.from(request).fill(1, 0, 2), Buffer.from(request).fill(255, 2, 4), Buffer.alloc(65_507));
  for (const length of [1, 8, 9, 13, 20, 100, 1200, 1500]) {
    for (let first = 0; first < 256; first++) {
      garbage.push(createHash("shake128", { outputLength: length }).update(`${length} ${first}`).digest().fill(first, 0, 1));
    }
  }
  while (garbage.length > 0) {
    for (const packet of garbage.splice(0, 40)) socket.send(packet);
    await mapped(pacer);
  }
  await rendezvous.host();
  assert.match((await outcome(rendezvous.listArgs())).stdout, /^party /m);
  assert.deepEqual(socket.heard.map((packet) => packet.toString("hex")), []);
  assert.doesNotMatch(rendezvous.proxy.output, /panic/);
});
