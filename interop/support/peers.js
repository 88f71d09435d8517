// Plain peers for either side of the proxy.

import { createSocket } from "node:dgram";
import { once } from "node:events";
import WebSocket from "ws";

/** A UDP server on loopback. Gives the datagrams that it has received, a list that grows. */
export async function udpServer(t, port, answer = (datagram) => datagram) {
  const [socket, received] = [createSocket("udp4"), []];
  socket.on("message", (datagram, sender) => {
    received.push(datagram);
    socket.send(answer(datagram), sender.port, sender.address);
  });
  await once(socket.bind(port, "127.0.0.1"), "listening");
  t.after(() => socket.close());
  return received;
}

/** An open WebSocket, whose `closed` gives the close code. */
export async function connect(t, url, options) {
  const socket = new WebSocket(url, options);
  socket.closed = new Promise((resolve) => socket.on("close", resolve));
  t.after(() => socket.terminate());
  await once(socket, "open");
  return socket;
}

/** Sends `text` and gives the next message. */
export async function ask(socket, text) {
  socket.send(Buffer.from(text));
  const [reply] = await once(socket, "message", { signal: AbortSignal.timeout(30_000) });
  return String(reply);
}
