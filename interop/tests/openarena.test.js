import assert from "node:assert/strict";
import { test } from "node:test";

import { play } from "../support/openarena.js";
import { fixture, until } from "../support/programs.js";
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
