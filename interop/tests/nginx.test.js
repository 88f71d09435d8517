import assert from "node:assert/strict";
import { test } from "node:test";

import { ask, connect, udpServer } from "../support/peers.js";
import { fixture, Program, scratch, until } from "../support/programs.js";
import { metric, startProxy } from "../support/proxy.js";

test("pings keep a quiet session alive behind nginx", async (t) => {
  await udpServer(t, 7777);
  const route = (path, idle) => ({
    listen: `ws://127.0.0.1:8348/${path}`,
    upstream: "udp://127.0.0.1:7777",
    limits: { idle },
  });
  // nginx waits 3 s. One route pings every second, the other every 20 s.
  await startProxy(t, { often: route("often", "3s"), seldom: route("seldom", "120s") });
  const nginx = new Program(t, "nginx", ["-p", scratch(), "-c", fixture("nginx.conf"), "-e", "stderr"]);

  const often = await until("nginx to listen", () => connect(t, "ws://127.0.0.1:8080/often"));
  const seldom = await connect(t, "ws://127.0.0.1:8080/seldom");
  assert.equal(await ask(often, "hello"), "hello");
  assert.equal(await ask(seldom, "hello"), "hello");

  let pings = 0;
  often.on("ping", () => pings++);
  await until("more than twice nginx's patience in pings", () => pings >= 8);
  assert.equal(await ask(often, "still here"), "still here");
  assert.equal(await metric("sessions_closed_total", { route: "often" }), 0);

  // Without pings in time, the same silence was too much for nginx.
  await nginx.prints(/upstream timed out.*GET \/seldom/);
  assert.equal(await seldom.closed, 1006);
});
