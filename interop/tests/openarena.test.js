import assert from "node:assert/strict";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { test } from "node:test";

import { join, play, serve, startClient } from "../support/openarena.js";
import { fixture, run, until } from "../support/programs.js";
import { metric, startProxy } from "../support/proxy.js";

test("OpenArena enters a game through udp -> ws -> udp, past a Lua filter", async (t) => {
  const proxy = await startProxy(t, {
    near: {
      listen: "udp://127.0.0.1:27961",
      upstream: "ws://127.0.0.1:8348",
      decoder: "auto",
      malformed: "drop",
      scripts: ["builtin:drop_duplicates", "builtin:rate_limit"],
    },
    far: { listen: "ws://127.0.0.1:8348", upstream: "udp://127.0.0.1:27960", scripts: [fixture("quake3.lua")] },
  });
  await play(t, 27961);

  for (const step of ["getchallenge", "connect", "gameplay"]) {
    await proxy.prints(new RegExp(`client sent ${step}\\b`));
  }
  for (const step of ["challengeResponse", "connectResponse", "gameplay"]) {
    await proxy.prints(new RegExp(`server sent ${step}\\b`));
  }
  for (const route of ["near", "far"]) {
    for (const from of ["client", "server"]) {
      const forwarded = () => metric("packets_total", { route, from });
      const before = await forwarded();
      await until(`play to go on from the ${from} on ${route}`, async () => (await forwarded()) >= before + 20);
    }
    assert.equal(await metric("sessions_total", { route }), 1);
    assert.equal(await metric("sessions_active", { route }), 1);
  }
  assert.equal(await metric("messages_total", { protocol: "quake3", message: "connectResponse" }), 1);
  assert.equal(await metric("link_lost_packets_total"), 0);
  assert.equal(await metric("dropped_packets_total"), 0);
  assert.equal(await metric("script_errors_total"), 0);
});

for (const [source, isTrusted] of Object.entries({ "127.0.0.0/8": true, "10.77.0.0/16": true, "198.18.0.0/16": false })) {
  test(`OpenArena ${isTrusted ? "waives" : "keeps"} its ping limit for players from ${source}`, async (t) => {
    await run("ip", ["route", "replace", "local", source, "dev", "lo"]);
    await serve(t, { sv_minPing: 60_000 });
    const proxy = await startProxy(t, { game: { listen: "udp://127.0.0.1:27961", upstream: "udp://127.0.0.1:27960", source } });
    await startClient(t, 27961).prints(isTrusted ? /Tester.* entered the game/ : /Server is for high pings only/);
    assert.equal(/trust as loopback or LAN/.test(proxy.output), isTrusted);
  });
}

test("OpenArena's retries take a player past a server that is silent", async (t) => {
  const silent = createSocket("udp4");
  t.after(() => silent.close());
  await once(silent.bind(27950, "127.0.0.1"), "listening");
  await serve(t, {});
  await startProxy(t, { game: { listen: "udp://127.0.0.1:27961", upstream: ["udp://127.0.0.1:27950", "udp://127.0.0.1:27960"] } });
  await join(t, 27961);
  assert.equal(await metric("upstream_errors_total", { reason: "upstream_timeout" }), 1);
  assert.equal(await metric("sessions_total"), 1);
});
