// A BSD socket on a room. No call blocks, because a page cannot wait.

import { MAX_DATAGRAM, OVERHEAD, ignore, isOrderly } from "./common.js";
import { ANY, LOOPBACK, isBroadcast, isLoopback } from "./ipv4.js";
/** @import { Bytes } from "./common.js" */
/** @import { Endpoint } from "./ipv4.js" */
/** @import { Binding, Stream, StreamEvents } from "./ports.js" */
/** @import { Room } from "./room.js" */

/** Emscripten's numbers. */
export const ERRNO = {
  EADDRINUSE: 3, EADDRNOTAVAIL: 4, EAGAIN: 6, EALREADY: 7, ECONNREFUSED: 14, ECONNRESET: 15, EDESTADDRREQ: 17, EINPROGRESS: 26,
  EINVAL: 28, EISCONN: 30, EMSGSIZE: 35, ENETUNREACH: 40, ENOBUFS: 42, ENOTCONN: 53, EPIPE: 64, EOPNOTSUPP: 138,
};
const POLL = { readable: 1 | 64, writable: 4, failed: 8, hungUp: 16 };
const MAX_PENDING = 128;
const BUFFER_BYTES = { unreadDatagrams: 1 << 20, unreadStream: 16 << 20, unsent: 4 << 20 };

/** @typedef {keyof typeof ERRNO} ErrorName */
/** @typedef {{ isTcp: boolean, isIpv6: boolean, error(name: ErrorName): unknown }} BsdOptions `error` makes what a failed call throws. */

export class BsdSocket {
  /** `SO_REUSEADDR`. */
  isShared = false;
  port = 0;
  /** @type {Endpoint | undefined} */
  peer;
  /** How the connection failed. @type {ErrorName | undefined} */
  failure;
  /** @type {(event: "open" | "listen" | "connection" | "message" | "error" | "close") => void} */
  onEvent = ignore;
  #room;
  #options;
  /** @type {Binding | undefined} */
  #binding;
  /** @type {{ data: Bytes, from: Endpoint }[]} */
  #unread = [];
  #unreadBytes = 0;
  /** A UDP socket stays new. @type {"new" | "listening" | "connecting" | "connected" | "ended"} */
  #phase = "new";
  /** @type {Stream | undefined} */
  #stream;
  /** The connections that wait to be accepted. @type {BsdSocket[]} */
  #pending = [];

  /** @param {Room} room @param {BsdOptions} options */
  constructor(room, options) {
    this.#room = room;
    this.#options = options;
  }

  /** A socket that is bound to all addresses gives the one in the room, as that is what a game wants to tell others. */
  get host() {
    return this.#binding?.isLoopback ? LOOPBACK : this.#room.sourceFor(this.peer?.host);
  }

  /** `FIONREAD`. */
  get readableBytes() {
    return this.#options.isTcp ? this.#unreadBytes : (this.#unread[0]?.data.length ?? 0);
  }

  /** @param {Endpoint} address */
  bind({ host, port }) {
    const { isTcp, isIpv6, error } = this.#options;
    if (this.#binding || this.#phase !== "new") throw error("EINVAL");
    if (!this.#room.isOwn(host) && !isBroadcast(host)) throw error("EADDRNOTAVAIL");
    /** @type {Binding} */
    const binding = { protocol: isTcp ? "tcp" : "udp", port, isLoopback: isLoopback(host), isShared: this.isShared, isIpv6 };
    if (!isTcp) binding.received = (data, from) => this.#takeDatagram(data, from);
    const refusal = this.#room.ports.bind(binding);
    if (refusal) throw error(refusal);
    [this.#binding, this.port] = [binding, binding.port];
    return binding;
  }

  listen() {
    const { isTcp, error } = this.#options;
    if (!isTcp) throw error("EOPNOTSUPP");
    if (this.#phase === "listening") return;
    if (this.#phase !== "new") throw error("EINVAL");
    this.#room.ports.listen(this.#bound(), (from, open) => this.#takeConnection(from, open));
    this.#phase = "listening";
    this.onEvent("listen");
  }

  accept() {
    const connection = this.#pending.shift();
    if (!connection) throw this.#options.error(this.#phase === "listening" ? "EAGAIN" : "EINVAL");
    return connection;
  }

  /** A blocking socket goes on as if it were connected, and what it sends is queued. @param {Endpoint} to @param {boolean} isBlocking */
  connect(to, isBlocking) {
    const { isTcp, error } = this.#options;
    if (this.#phase !== "new") throw error(this.failure ?? (this.#phase === "connecting" ? "EALREADY" : "EISCONN"));
    this.peer = to;
    if (!isTcp) return void this.#bound();
    this.port ||= this.#room.ports.free("tcp");
    this.#phase = "connecting";
    this.#stream = this.#room.connect(this.port, to, this.#streamEvents(to));
    if (!isBlocking) throw error("EINPROGRESS");
  }

  /** Copies what it takes of `data`, and returns how much that is. @param {Uint8Array} data @param {Endpoint} [to] */
  send(data, to = this.peer) {
    const { isTcp, error } = this.#options;
    if (isTcp) return this.#write(data);
    if (!to?.port) throw error(to ? "EINVAL" : "EDESTADDRREQ");
    if (data.length > MAX_DATAGRAM) throw error("EMSGSIZE");
    if (!this.#room.send(this.#bound().port, to, data.slice())) throw error("ENETUNREACH");
    return data.length;
  }

  /** Returns null at the end of a stream. @param {number} length @param {boolean} isPeek */
  receive(length, isPeek) {
    const { isTcp, error } = this.#options;
    if (isTcp) this.#coalesce(length);
    const [next] = this.#unread;
    if (!next) {
      if (this.failure) throw error(this.failure);
      if (this.#phase === "ended") return null;
      throw error(isTcp && !this.#stream ? "ENOTCONN" : "EAGAIN");
    }
    const message = { data: next.data.subarray(0, length), from: next.from };
    if (isPeek) return message;
    // What does not fit of a datagram is lost.
    const rest = next.data.subarray(isTcp ? length : next.data.length);
    this.#unreadBytes -= next.data.length - rest.length;
    if (rest.length > 0) next.data = rest;
    else this.#unread.shift();
    return message;
  }

  poll() {
    const isReadable = this.#unread.length + this.#pending.length > 0;
    if (this.#phase === "ended") return POLL.readable | POLL.writable | (isReadable ? 0 : POLL.hungUp | (this.failure ? POLL.failed : 0));
    const isWritable = !this.#options.isTcp || (this.#phase === "connected" && !this.#isFull());
    return (isReadable ? POLL.readable : 0) | (isWritable ? POLL.writable : 0);
  }

  close() {
    [this.#phase, this.onEvent] = ["ended", ignore];
    if (this.#binding) this.#room.ports.unbind(this.#binding);
    this.#stream?.close();
    this.#pending.splice(0).forEach((connection) => connection.close());
  }

  /** Binds a free port if the socket has none. */
  #bound() {
    return this.#binding ?? this.bind({ host: ANY, port: 0 });
  }

  /** Takes up to a whole buffer at once, as a game that thinks its socket blocks expects no short write. @param {Uint8Array} data */
  #write(data) {
    const { error } = this.#options;
    if (!this.#stream) throw error("ENOTCONN");
    if (this.#phase === "ended") throw error(this.failure ?? "EPIPE");
    if (this.#isFull()) throw error("EAGAIN");
    const taken = data.slice(0, BUFFER_BYTES.unsent);
    if (taken.length > 0) this.#stream.send(taken);
    return taken.length;
  }

  #isFull() {
    return (this.#stream?.queuedBytes ?? 0) >= BUFFER_BYTES.unsent;
  }

  /** Joins the first pieces of the stream, so that one read can take up to `length` bytes. @param {number} length */
  #coalesce(length) {
    let [count, size] = [0, 0];
    while (size < length && count < this.#unread.length) size += this.#unread[count++].data.length;
    if (count < 2) return;
    const [pieces, data] = [this.#unread.splice(0, count), new Uint8Array(size)];
    for (let [index, at] = [0, 0]; index < count; at += pieces[index++].data.length) data.set(pieces[index].data, at);
    this.#unread.unshift({ data, from: pieces[0].from });
  }

  /** @param {Bytes} data @param {Endpoint} from */
  #takeDatagram(data, from) {
    const { peer } = this;
    const isFromPeer = peer?.port === from.port && (peer.host === from.host || [peer, from].every(({ host }) => this.#room.isOwn(host)));
    if ((!peer || isFromPeer) && this.#unreadCost() < BUFFER_BYTES.unreadDatagrams) this.#enqueue(data, from);
  }

  /** @param {Endpoint} from @param {(events: StreamEvents) => Stream} open */
  #takeConnection(from, open) {
    const connection = new BsdSocket(this.#room, this.#options);
    [connection.port, connection.peer, connection.#phase] = [this.port, from, "connected"];
    connection.#stream = open(connection.#streamEvents(from));
    if (this.#pending.length === MAX_PENDING) return connection.close();
    this.#pending.push(connection);
    this.onEvent("connection");
  }

  /** @param {Endpoint} peer @returns {StreamEvents} */
  #streamEvents(peer) {
    return {
      opened: () => {
        if (this.#phase !== "connecting") return;
        this.#phase = "connected";
        this.onEvent("open");
      },
      received: (data) => {
        if (this.#phase === "ended" || data.length === 0) return;
        if (this.#unreadCost() < BUFFER_BYTES.unreadStream) return this.#enqueue(data, peer);
        this.#stream?.close();
        this.#end("ENOBUFS");
      },
      closed: (why) => this.#end(this.#phase === "connecting" ? "ECONNREFUSED" : isOrderly(why) ? undefined : "ECONNRESET"),
      unreadBytes: () => this.#unreadCost(),
    };
  }

  /** @param {Bytes} data @param {Endpoint} from */
  #enqueue(data, from) {
    this.#unread.push({ data, from });
    this.#unreadBytes += data.length;
    this.onEvent("message");
  }

  #unreadCost() {
    return this.#unreadBytes + this.#unread.length * OVERHEAD;
  }

  /** @param {ErrorName} [failure] */
  #end(failure) {
    if (this.#phase === "ended") return;
    [this.#phase, this.failure] = ["ended", failure];
    if (failure) this.onEvent("error");
    this.onEvent("close");
  }
}
