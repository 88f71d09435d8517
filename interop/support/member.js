// A member of a room, as docs/reference/wire-format.md describes one.

import { on } from "node:events";

import { connect } from "./peers.js";

const [DATA, HELLO, BYE, JOIN, ROOM, PORTS] = [0, 5, 6, 14, 15, 16];
const MEMBERSHIP = 1;

const u16 = (number) => [number >> 8, number & 255];

/** Joins the room that has this secret, and binds a UDP port. Rejects with the proxy's reason if that refuses. */
export async function joinRoom(t, url, secret, port = 7777) {
  const socket = await connect(t, `${url}${url.includes("?") ? "&" : "?"}tollbridge=2`);
  const frame = (type, number, ...body) => socket.send(Buffer.from([type, ...u16(number), ...body]));
  frame(HELLO, 0, 0, 0, 0, 1, ...Buffer.from(crypto.randomUUID()));
  frame(JOIN, MEMBERSHIP, 0, 0, 0, 0, ...Buffer.from(secret));
  frame(PORTS, 0, 0, ...u16(port));
  const send = (address, data) => frame(DATA, MEMBERSHIP, ...u16(port), ...address.split(".").map(Number), ...u16(port), ...Buffer.from(data));
  for await (const [message] of on(socket, "message", { signal: AbortSignal.timeout(30_000) })) {
    if (message[0] === BYE) throw new Error(String(message.subarray(3)));
    if (message[0] === ROOM) return { ...JSON.parse(message.subarray(3)), socket, send, leave: () => frame(BYE, 0) };
  }
}
