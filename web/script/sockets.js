// The page's sockets, their send queues, and the back-off after a refusal.

import { MAX_DATAGRAM, MAX_SOCKETS, OVERHEAD, now } from "./common.js";
/** @import { Bytes } from "./common.js" */
/** @import { Mux } from "./mux.js" */

const MAX_CHUNK = 64 << 10;
const DATAGRAMS_PER_SOCKET = 256;
const DATAGRAM_BYTES = 1 << 20;
const STREAM_BYTES = 16 << 20;
const REFUSAL_MS = { first: 1000, longest: 30_000, forget: 120_000 };
const QUEUE_FULL = "queue_full: over 16 MiB are waiting to be sent";

/**
 * @typedef {object} SocketEvents
 * @property {() => void} opened
 * @property {(data: Bytes) => void} received
 * @property {(why: string, ban?: TollbridgeBan) => void} closed
 * @property {(why: string) => void} [bounced] A datagram did not reach the server. The socket stays open.
 * @property {string} [hint] What to add if the proxy denies the destination.
 * @property {number} [longestBackoffMs] The longest that a refusal holds up the next socket to the destination.
 * @property {() => [type: number, body: Bytes]} [opening] The frame that opens the socket, if that is not `OPEN`.
 * @property {() => Socket | undefined} [opensAfter] A socket whose opening frame has to be sent first, on each connection.
 */

/** A socket to one destination, with its send queue. It survives a reconnect. */
export class Socket {
  /** Its id on the current connection, or 0 if it has none. */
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

  /** @param {Mux} mux @param {string} host @param {number} port @param {"tcp" | "datagrams" | "unknown"} kind @param {SocketEvents} events */
  constructor(mux, host, port, kind, events) {
    this.mux = mux;
    this.host = host;
    this.port = port;
    this.events = events;
    this.isTcp = kind === "tcp";
    // A route to a TCP server makes a stream of any socket, so a socket of unknown kind drops nothing until the route is known.
    this.isLossy = kind === "datagrams" || (kind === "unknown" && mux.carriesDatagrams);
    this.name = `${this.isTcp ? "tcp" : "udp"}://${host.includes(":") ? `[${host}]` : host}:${port}`.toLowerCase();
    this.lane = mux.add(this);
  }

  /** @param {Bytes} data @param {number} header How many of the bytes do not count toward a datagram's size. */
  send(data, header = 0) {
    if (this.state !== "open" || (this.isLossy && data.length - header > MAX_DATAGRAM)) return;
    this.usedAt = now();
    // The proxy closes a stream that sends a frame over the route's `limits.packet_size`.
    for (; data.length > MAX_CHUNK; data = data.subarray(MAX_CHUNK)) this.mux.queues.push(this, data.subarray(0, MAX_CHUNK));
    this.mux.queues.push(this, data);
    if (this.queuedBytes > STREAM_BYTES) this.mux.abort(this, QUEUE_FULL);
    else this.mux.flush(this);
  }

  /** Closes the socket once its queue has been sent. */
  close() {
    if (this.state !== "open") return;
    this.state = "closing";
    this.mux.flush(this);
  }
}

/** Keeps the sockets' queues, and drops the oldest datagrams when there are too many. */
export class SendQueues {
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

  /** Queues the socket's data again, after `first`, under the limits for its current `isLossy`. @param {Socket} socket @param {Bytes[]} first */
  refill(socket, first = []) {
    for (const data of [...first, ...this.take(socket)]) this.push(socket, data);
  }
}

/** Emscripten tries again with every datagram. This spaces the tries out, and reports each cause once. */
export class Backoff {
  /** @type {Map<string, { why: string, wait: number, until: number }>} */
  #last = new Map();

  /** @param {string} name @param {string} why @param {string} hint */
  note(name, why, hint = "", longest = REFUSAL_MS.longest) {
    const known = this.#last.get(name);
    const last = known && now() < known.until + REFUSAL_MS.forget ? known : undefined;
    if (last?.why !== why) console.error(`tollbridge: ${name}: ${why}${hint}`);
    const wait = Math.min(last ? 2 * last.wait : REFUSAL_MS.first, longest);
    this.#last.delete(name);
    this.#last.set(name, { why, wait, until: now() + wait });
    if (this.#last.size > MAX_SOCKETS) this.#last.delete(this.#last.keys().next().value ?? name);
  }

  /** Milliseconds until the next try. @param {string} name */
  wait(name) {
    return Math.max(0, (this.#last.get(name)?.until ?? 0) - now());
  }
}
