// The page's sockets, and what waits on them.

import { OVERHEAD, SOCKETS, now } from "./common.js";
/** @import { Bytes } from "./common.js" */
/** @import { Trunk } from "./trunk.js" */

const LARGEST_DATAGRAM = 65507;
const LARGEST_CHUNK = 64 << 10;
const DATAGRAMS_PER_SOCKET = 256;
const DATAGRAM_BYTES = 1 << 20;
const STREAM_BYTES = 16 << 20;
const REFUSAL_MS = { first: 1000, longest: 30_000, forget: 120_000 };
const OVERFULL = "queue_full: over 16 MiB are waiting to be sent";

/**
 * @typedef {object} Owner
 * @property {() => void} opened
 * @property {(data: Bytes) => void} received
 * @property {(why: string, ban?: TollbridgeBan) => void} closed
 * @property {(why: string) => void} [bounced] A datagram did not reach the server. The socket stays open.
 * @property {string} [hint] What to add if the proxy denies the destination.
 */

/** One destination of the page's, and what waits to go there. It outlives connections. */
export class Socket {
  /** Its number on the present connection, if it has one. */
  id = 0;
  isOpened = false;
  window = 0;
  usedAt = now();
  /** @type {"open" | "closing" | "closed"} */
  state = "open";
  /** @type {Bytes[]} */
  queue = [];
  queuedBytes = 0;
  /** What was sent before `OPENED`, in case the socket has to be opened anew. @type {Bytes[]} */
  early = [];

  /** @param {Trunk} trunk @param {string} host @param {number} port @param {"tcp" | "datagrams" | "unknown"} kind @param {Owner} owner */
  constructor(trunk, host, port, kind, owner) {
    this.trunk = trunk;
    this.host = host;
    this.port = port;
    this.owner = owner;
    this.isTcp = kind === "tcp";
    // A route to a TCP server makes a stream of any socket, so nothing is dropped on a guess.
    this.isLossy = kind === "datagrams" || (kind === "unknown" && trunk.carriesDatagrams);
    this.name = `${this.isTcp ? "tcp" : "udp"}://${host.includes(":") ? `[${host}]` : host}:${port}`.toLowerCase();
    this.lane = trunk.add(this);
  }

  /** @param {Bytes} data */
  send(data) {
    if (this.state !== "open" || (this.isLossy && data.length > LARGEST_DATAGRAM)) return;
    this.usedAt = now();
    // A frame over the route's `limits.packet_size` would end the connection.
    for (; data.length > LARGEST_CHUNK; data = data.subarray(LARGEST_CHUNK)) this.trunk.backlog.push(this, data.subarray(0, LARGEST_CHUNK));
    this.trunk.backlog.push(this, data);
    if (this.queuedBytes > STREAM_BYTES) this.trunk.abort(this, OVERFULL);
    else this.trunk.attend(this);
  }

  /** What is waiting is sent first. */
  close() {
    if (this.state !== "open") return;
    this.state = "closing";
    this.trunk.attend(this);
  }
}

/** Keeps the sockets' queues, and drops the oldest datagrams when there are too many. */
export class Backlog {
  /** Oldest first. @type {Map<Bytes, Socket>} */
  #datagrams = new Map();
  #bytes = 0;

  /** @param {Socket} socket @param {Bytes} data */
  push(socket, data) {
    socket.queue.push(data);
    socket.queuedBytes += data.length;
    if (!socket.isLossy) return;
    this.#datagrams.set(data, socket);
    this.#bytes += data.length + OVERHEAD;
    if (socket.queue.length > DATAGRAMS_PER_SOCKET) this.shift(socket);
    if (this.#bytes <= DATAGRAM_BYTES) return;
    for (const oldest of this.#datagrams.values()) {
      this.shift(oldest);
      if (this.#bytes <= DATAGRAM_BYTES) break;
    }
  }

  /** @param {Socket} socket */
  shift(socket) {
    const data = /** @type {Bytes} */ (socket.queue.shift());
    socket.queuedBytes -= data.length;
    if (this.#datagrams.delete(data)) this.#bytes -= data.length + OVERHEAD;
    return data;
  }

  /** @param {Socket} socket */
  take(socket) {
    return Array.from({ length: socket.queue.length }, () => this.shift(socket));
  }

  /** Queues everything again, after `first`, as what the socket is now. @param {Socket} socket @param {Bytes[]} first */
  refill(socket, first = []) {
    for (const data of [...first, ...this.take(socket)]) this.push(socket, data);
  }
}

/** Emscripten tries again with every datagram. This spaces the tries out, and reports each cause once. */
export class Refusals {
  /** @type {Map<string, { why: string, wait: number, until: number }>} */
  #last = new Map();

  /** @param {string} name @param {string} why @param {string} hint */
  note(name, why, hint = "") {
    const known = this.#last.get(name);
    const last = known && now() < known.until + REFUSAL_MS.forget ? known : undefined;
    if (last?.why !== why) console.error(`tollbridge: ${name}: ${why}${hint}`);
    const wait = last ? Math.min(2 * last.wait, REFUSAL_MS.longest) : REFUSAL_MS.first;
    this.#last.delete(name);
    this.#last.set(name, { why, wait, until: now() + wait });
    if (this.#last.size > SOCKETS) this.#last.delete(this.#last.keys().next().value ?? name);
  }

  /** Milliseconds until the next try. @param {string} name */
  wait(name) {
    return Math.max(0, (this.#last.get(name)?.until ?? 0) - now());
  }
}
