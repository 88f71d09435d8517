import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";

import { BROWSERS, openPage } from "../support/browser.js";
import { compile } from "../support/games.js";
import { udpServer } from "../support/peers.js";
import { fixture, until } from "../support/programs.js";
import { metric, startProxy } from "../support/proxy.js";

const SERVER = "127.0.0.1:7777";
/** The second is as long as the port message. */
const TEXTS = ["hello", "ten bytes!", "x".repeat(1400)];

const ROUTES = {
  fixed: { listen: "ws://127.0.0.1:8348/fixed", upstream: `udp://${SERVER}` },
  path: { listen: "ws://127.0.0.1:8348/path", upstream: "path", allow: [`udp://${SERVER}`] },
  prefix: { listen: "ws://127.0.0.1:8348/prefix", upstream: "prefix", allow: [`udp://${SERVER}`] },
};

/** Each client's arguments for sending TEXTS, and the line that it prints for an answer. */
const CLIENTS = {
  "client.c": {
    source: fixture("client.c"),
    args: (prefix) => [...SERVER.split(":"), prefix ? "prefix" : "plain", ...TEXTS],
    line: (answer) => `from ${SERVER} ${answer}`,
  },
  ...(process.env.INTEROP_WIRE && {
    "udp_client.c": {
      source: join(process.env.INTEROP_WIRE, "udp_client.c"),
      args: (prefix) => [
        ...["udp", "bind=27901", `to=${SERVER}`, ...(prefix ? ["prefix"] : [])],
        ...TEXTS.map((text) => `send=${text}`),
        "wait=60000",
      ],
      line: (answer) => `recv ${answer.length} from ${SERVER} ${answer.slice(0, 72)}`,
    },
  }),
};

/** Serves a page that runs a compiled client with these settings, and gives its address. */
async function servePage(t, script, settings) {
  const page = `<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,">
    <script>var Module = ${JSON.stringify(settings)}</script><script src="client.js"></script>`;
  const server = createServer((request, response) => response.end(request.url === "/" ? page : script));
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return `http://127.0.0.1:${server.address().port}/`;
}

if (!process.env.INTEROP_WIRE) {
  test("udp_client.c, built with Emscripten, reaches a UDP server", { skip: "needs interop/run --wire FOLDER" });
}

const PAIRS = Object.entries(CLIENTS).flatMap((client) => Object.entries(BROWSERS).map((browser) => [...client, ...browser]));

for (const [name, client, browserName, start] of PAIRS) {
  test(`${name}, built with Emscripten, reaches a UDP server from ${browserName}`, async (t) => {
    const script = (await compile("client", client.source, "-Wall", "-sSINGLE_FILE"))["client.js"];
    const browser = await start(t);
    await startProxy(t, ROUTES);

    for (const [route, { listen }] of Object.entries(ROUTES)) {
      await t.test(`by the ${route} route`, async (t) => {
        const received = await udpServer(t, 7777, (datagram) => String(datagram).toUpperCase());
        const url = route === "path" ? `${listen}/udp/127.0.0.1/7777` : listen;
        const { page, lines, errors } = await openPage(t, browser);
        await page.goto(await servePage(t, script, { arguments: client.args(route === "prefix"), websocket: { url } }));

        const answers = () => lines.filter((line) => line.includes("from "));
        await until("the answers", () => answers().length >= TEXTS.length || errors.length > 0);
        assert.deepEqual(errors, []);
        assert.deepEqual(answers(), TEXTS.map((text) => client.line(text.toUpperCase())));
        assert.deepEqual(received.map(String), TEXTS, "the server gets the game's datagrams and no other");
        assert.equal(await metric("dropped_packets_total", { route, reason: "port_message" }), 1);
      });
    }
  });
}
