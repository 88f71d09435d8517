import assert from "node:assert/strict";
import { test } from "node:test";

import { until } from "../support/programs.js";
import { startProxy } from "../support/proxy.js";
import { SMALL_AND_SILENT, startTeeworlds } from "../support/teeworlds.js";

const ENTERED = /player has entered the game\. ClientID=\w+ addr=([\d.]+)/g;
const TOO_MANY = /Only 4 players with the same IP are allowed/;

/** A server with its default limit of four players per address, behind a route with `more` keys. */
async function startServer(t, more) {
  const server = startTeeworlds(t, "teeworlds-server", ["sv_register 0", "bindaddr 127.0.0.1", "sv_port 8303"]);
  await server.prints(/server name is/);
  await startProxy(t, { game: { listen: "udp://127.0.0.1:8304", upstream: "udp://127.0.0.1:8303", ...more } });

  const addresses = () => [...server.output.matchAll(ENTERED)].map(([, address]) => address);
  const idle = ["gfx_limitfps 1", "gfx_maxfps 30", "cl_cpu_throttle 100"];
  const connect = (n) =>
    startTeeworlds(t, "teeworlds", [...SMALL_AND_SILENT, ...idle, `bindaddr 127.0.1.${n}`, "connect 127.0.0.1:8304"]);
  const enter = async (count) => {
    for (let n = 1; n <= count; n++) {
      let client = connect(n);
      await until(`player ${n} to enter`, async () => {
        // A client starts its 10 s for connecting before it loads its data, which a busy machine can outlast.
        if (/offline error/.test(client.output)) {
          t.diagnostic(`player ${n} tries again after: ${client.output.slice(-300)}`);
          await client.stop();
          client = connect(n);
        }
        return addresses().length === n;
      }).catch((error) => assert.fail(`${error.message}\n${client.output.slice(-1500)}\n${server.output.slice(-1500)}`));
    }
  };
  return { server, addresses, connect, enter };
}

test("with source, six players from six addresses enter a game", async (t) => {
  const { server, addresses, enter } = await startServer(t, { source: "127.0.0.0/8" });
  await enter(6);
  assert.equal(new Set(addresses()).size, 6);
  assert.doesNotMatch(server.output, /client dropped/);
});

test("without it, the server refuses the fifth", async (t) => {
  const { addresses, connect, enter } = await startServer(t, {});
  await enter(4);
  await connect(5).prints(TOO_MANY);
  assert.deepEqual(addresses(), Array(4).fill("127.0.0.1"));
});
