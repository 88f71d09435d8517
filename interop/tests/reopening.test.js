// The order and the lanes in which the script opens its sockets again, seen by a stand-in for the proxy.

import assert from "node:assert/strict";
import { on, once } from "node:events";
import { test } from "node:test";
import { WebSocket, WebSocketServer } from "ws";

const page = new EventTarget();
Object.assign(globalThis, { WebSocket, addEventListener: page.addEventListener.bind(page) });
const [{ CONNECT, HELLO, JOIN, OPEN, OPENED, ignore }, { Mux }, { Room }, { Socket }] = await Promise.all(
  ["common", "mux", "room", "sockets"].map((name) => import(`../../web/script/${name}.js`)),
);
const EVENTS = { opened: ignore, received: ignore, closed: ignore };

/** Gives a mux, and a function that waits for its next connection and answers its `HELLO`. */
async function startMux(t) {
  const server = new WebSocketServer({ host: "127.0.0.1", port: 0 });
  const connections = on(server, "connection");
  await once(server, "listening");
  t.after(() => page.dispatchEvent(new Event("pagehide")));
  t.after(() => server.close());
  const accept = async () => {
    const [socket] = (await connections.next()).value;
    const frames = on(socket, "message");
    const send = (type, id, ...body) => socket.send(Uint8Array.of(type, id >> 8, id, ...body));
    const next = async (...types) => {
      const [frame] = (await frames.next()).value;
      return types.includes(frame[0]) ? { type: frame[0], id: frame.readUInt16BE(1), body: frame.subarray(3) } : next(...types);
    };
    await next(HELLO);
    send(HELLO, 0, 1, 0, 0, 0x27, 0x10);
    t.after(() => socket.terminate());
    return { send, next, close: () => socket.close() };
  };
  const webSocketUrl = `ws://127.0.0.1:${server.address().port}/`;
  return [new Mux({ name: "proxy", webSocketUrl, transports: ["websocket"] }), accept];
}

test("a page joins its room again before it connects to a member", async (t) => {
  const [mux, accept] = await startMux(t);
  const room = new Room(mux, { secret: "secret" });
  const first = await accept();
  first.send(OPENED, (await first.next(JOIN)).id, 0);
  room.connect(5000, { host: "10.0.0.2", port: 7777 }, EVENTS);
  await first.next(CONNECT);
  first.close();

  const second = await accept();
  const opened = [await second.next(JOIN, CONNECT), await second.next(JOIN, CONNECT)];
  assert.deepEqual(opened.map((it) => it.type), [JOIN, CONNECT]);
});

test("a socket that the proxy has moved to another lane asks for that one again", async (t) => {
  const [mux, accept] = await startMux(t);
  new Socket(mux, "game.test", 7777, "datagrams", EVENTS);
  const first = await accept();
  const { id, body } = await first.next(OPEN);
  first.send(OPENED, id, 0, 3);
  first.close();

  const again = await (await accept()).next(OPEN);
  assert.deepEqual([body[1], again.body[1]], [0, 3]);
});

test("a lane into which the proxy has moved a socket stays taken when another moves out of it", async (t) => {
  const [mux, accept] = await startMux(t);
  const open = (events = EVENTS) => new Socket(mux, "game.test", 7777, "datagrams", events);
  const opened = [0, 1].map(() => new Promise((resolve) => open({ ...EVENTS, opened: resolve })));
  const proxy = await accept();
  for (const lane of [1, 2]) proxy.send(OPENED, (await proxy.next(OPEN)).id, 0, lane);
  await Promise.all(opened);
  assert.deepEqual([open().lane, open().lane], [0, 3]);
});
