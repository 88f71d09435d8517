// Plain peers for either side of the proxy.

import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer } from "node:net";
import WebSocket from "ws";

/** A UDP server on loopback. Gives the datagrams that it has received, a list that grows. An answer of null is not sent. */
export async function udpServer(t, port, answer = (datagram) => datagram, host = "127.0.0.1") {
  const [socket, received] = [createSocket(host.includes(":") ? "udp6" : "udp4"), []];
  socket.on("message", (datagram, sender) => {
    received.push(datagram);
    const reply = (data) => socket.send(data, sender.port, sender.address);
    const answered = answer(datagram, { ...sender, reply });
    if (answered !== null) reply(answered);
  });
  await once(socket.bind(port, host), "listening");
  t.after(() => socket.close());
  return received;
}

/** An echoing UDP server. Gives the source ports that it has seen, a set that grows. */
export async function portWatcher(t, port) {
  const ports = new Set();
  await udpServer(t, port, (datagram, sender) => (ports.add(sender.port), datagram));
  return ports;
}

export async function tcpServer(t, port, serve) {
  const sockets = [];
  const server = createServer((socket) => {
    sockets.push(socket.on("error", () => {}));
    serve(socket);
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  t.after(() => {
    sockets.forEach((socket) => socket.destroy());
    server.close();
  });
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
