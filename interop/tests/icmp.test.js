import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { chain, Internet } from "../support/networks.js";
import { scratch, until } from "../support/programs.js";
import { READY } from "../support/proxy.js";

const [PROXY, FIRST, SECOND] = [7000, 7001, 7002];

/** A player on the first of two servers, with a router between them and the proxy. */
async function play(t) {
  const internet = await Internet.build(t);
  const { router: far, line } = await internet.home({ firewall: false });
  const heard = [];
  for (const port of [FIRST, SECOND]) {
    const server = await far.socket("bind", port, "0.0.0.0");
    server.on("message", (data, from) => {
      heard.push([port, data.length]);
      server.send("ok", from.port, from.address);
    });
  }
  const config = join(scratch(), "config.json");
  const upstream = [FIRST, SECOND].map((port) => `udp://${far.address}:${port}`);
  writeFileSync(config, JSON.stringify({ drain: "0s", routes: { game: { listen: `udp://:${PROXY}`, upstream } } }));
  const proxy = internet.public.start(process.env.TOLLBRIDGE, ["run", config], { RUST_LOG: "info" });
  await proxy.prints(READY);

  const player = await internet.public.socket("bind", 0);
  const send = (size) => player.send(Buffer.alloc(size), PROXY, "127.0.0.1");
  const ask = (size) => Promise.all([once(player, "message", { signal: AbortSignal.timeout(30_000) }), send(size)]);
  return { internet, far, line, proxy, heard, send, ask };
}

for (const hasAnswered of [false, true]) {
  test(`a narrow hop costs one datagram, ${hasAnswered ? "after" : "before"} the server's first answer`, async (t) => {
    const { internet, far, line, proxy, heard, send, ask } = await play(t);
    await internet.router.ip(`link set ${line} mtu 1280`);
    if (hasAnswered) await ask(10);
    heard.length = 0;

    send(1400);
    await until("the kernel to hear of it", async () => /mtu 1280/.test(await internet.public.ip(`route get ${far.address}`)));
    await ask(10);
    await ask(1400);
    assert.deepEqual(heard, [[FIRST, 10], [FIRST, 1400]]);
    assert.doesNotMatch(proxy.output, /upstream failed|oversized/);
  });
}

test("a player leaves a server that a firewall starts to prohibit", async (t) => {
  const { internet, proxy, heard, send, ask } = await play(t);
  await ask(10);
  await internet.router.table("wall", chain("forward", `udp dport ${FIRST} reject with icmp type admin-prohibited`));
  await until("the second server to hear the player", () => {
    send(20);
    return heard.at(-1)[0] === SECOND;
  });
  await proxy.prints(/upstream failed.*upstream_unreachable/);
});

test("a datagram that the proxy's own firewall stops is dropped as send_failed, and the player stays", async (t) => {
  const { internet, proxy, heard, send, ask } = await play(t);
  await ask(10);
  const lift = await internet.public.table("wall", chain("output", `udp dport ${FIRST} drop`));
  send(20);
  await proxy.prints(/send_failed/);
  await lift();
  await ask(30);
  assert.deepEqual(heard, [[FIRST, 10], [FIRST, 30]]);
});
