import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { RECEIVED, SENT, startChatFilter } from "../support/carried.js";
import { startKcpPeer } from "../support/kcp.js";
import { scratch, until } from "../support/programs.js";
import { metric, sessions, startProxy } from "../support/proxy.js";

const SIZES = [8, 200, 1376, 1377, 5000, 30, 20_000, 2752];
const messages = (side) => Array.from({ length: 64 }, (_, index) => Buffer.alloc(SIZES[index % SIZES.length], `${side}${index};`));

// It counts the client's messages that it has seen with every byte right.
const SCRIPT = `
local sizes = { ${SIZES.join(", ")} }
local unseen, seen = {}, 0
for index = 0, 63 do
  local size = sizes[index % #sizes + 1]
  unseen[("c" .. index .. ";"):rep(size // 3 + 1):sub(1, size)] = true
end
function on_message(message, _, session)
  local data = message.name == "push" and message.fields.data
  if data and unseen[data] then
    unseen[data], seen = nil, seen + 1
    session:tag("seen", tostring(seen))
  end
end`;

test("a filter sees every message of ikcp's, whole, on a link that loses and reorders", async (t) => {
  const script = join(scratch(), "seen.lua");
  writeFileSync(script, SCRIPT);
  const link = { loss: "10%", delay: "5ms", reorder: "10%" };
  const server = await startKcpPeer(t, "listen", 7777, messages("s"));
  await startProxy(t, {
    game: {
      listen: "udp://127.0.0.1:7778",
      upstream: "udp://127.0.0.1:7777",
      decoder: "kcp",
      scripts: script,
      impair: { client: link, server: link, seed: 1 },
      clients: { shared: ["127.0.0.1"] },
      limits: { packets_per_second: "off" },
    },
  });
  const client = await startKcpPeer(t, "connect", 7778, messages("c"));

  assert.deepEqual(await server.receives(64), messages("c"));
  assert.deepEqual(await client.receives(64), messages("s"));
  await until("the filter's count, and a ping", async () => {
    const [{ tags, link }] = await sessions();
    return tags.seen === "64" && link.client.rtt > 0;
  });
  t.diagnostic(`${await metric("messages_total", { from: "client", message: "push" })} pushes for 64 messages`);
  t.diagnostic(`${await metric("dropped_packets_total", { reason: "malformed" })} packets had to wait`);
});

test("ikcp takes a packet in which a schema has changed one message and removed another", async (t) => {
  const server = await startKcpPeer(t, "listen", 7777);
  await startChatFilter(t, "kcp");
  await startKcpPeer(t, "connect", 7778, SENT.map((it) => Buffer.from(it)));
  assert.deepEqual((await server.receives(RECEIVED.length)).map(String), RECEIVED);
});
