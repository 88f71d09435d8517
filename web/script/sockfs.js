// Replaces Emscripten's socket layer with one that runs on a room. Emscripten's own makes a WebSocket for
// each destination, and so can neither broadcast, nor hear from a stranger, nor listen.

import { MAX_DATAGRAM, OVERHEAD, isOrderly } from "./common.js";
import { isBroadcast, isLoopback } from "./room.js";
/** @import { Bytes } from "./common.js" */
/** @import { Binding, Endpoint, Stream } from "./ports.js" */
/** @import { Room } from "./room.js" */
/** @import { SocketEvents } from "./sockets.js" */

const ERRNO = {
  EADDRINUSE: 3, EADDRNOTAVAIL: 4, EAGAIN: 6, EALREADY: 7, ECONNREFUSED: 14, ECONNRESET: 15, EDESTADDRREQ: 17, EINPROGRESS: 26,
  EINVAL: 28, EISCONN: 30, EMSGSIZE: 35, ENETUNREACH: 40, ENOBUFS: 42, ENOTCONN: 53, EPIPE: 64, EOPNOTSUPP: 138,
};
const POLL = { readable: 1 | 64, writable: 4, hungUp: 16 };
const [FAMILY_IPV6, TYPE_STREAM, FLAG_NONBLOCK, FLAG_PEEK] = [10, 1, 2048, 2];
const MAPPED = "::ffff:";
/** Emscripten's `setsockopt` never reaches JavaScript, so tollbridge-lan.c passes `SO_REUSEADDR` as this backlog. */
const SHARE_PORT = -0x7462;
const MAX_PENDING = 128;
const BYTES = { unreadDatagrams: 1 << 20, unreadStream: 16 << 20, unsent: 8 << 20 };

/**
 * The fields of Emscripten's socket that its system calls read.
 * @typedef {object} Sock
 * @property {number} family
 * @property {number} type
 * @property {number} protocol
 * @property {number | null} error
 * @property {string} [saddr]
 * @property {number} [sport]
 * @property {string} [daddr]
 * @property {number} [dport]
 * @property {{ addr: string, port: number, data: Bytes }[]} recv_queue
 * @property {{ fd: number, flags: number }} stream
 * @property {unknown} sock_ops
 * @property {SocketState} state
 */
/** @typedef {{ websocket_sock_ops: any, createSocket(family: number, type: number, protocol: number): Sock, emit?(event: string, value: unknown): void }} Sockfs */

/** What a socket has beside Emscripten's fields. A connection has one before it is accepted. */
class SocketState {
  /** @type {Sock | undefined} */
  sock;
  /** @type {Sock["recv_queue"]} */
  queue = [];
  queuedBytes = 0;
  /** @type {Binding | undefined} */
  binding;
  isShared = false;
  /** @type {Endpoint | undefined} */
  peer;
  /** @type {Stream | undefined} */
  stream;
  /** @type {"new" | "connecting" | "connected" | "ended"} */
  phase = "new";
  /** How the connection failed. @type {keyof typeof ERRNO | undefined} */
  failure;
  /** Set while it listens. @type {SocketState[] | undefined} */
  pending;
}

/** Has the methods of Emscripten's `sock_ops`. */
export class RoomSockets {
  #room;
  #sockfs;
  #original;
  /** @type {new (errno: number) => unknown} */
  #ErrnoError = Object;

  /** @param {Room} room @param {Sockfs} sockfs */
  constructor(room, sockfs) {
    this.#room = room;
    this.#sockfs = sockfs;
    this.#original = sockfs.websocket_sock_ops;
    try {
      this.#original.accept({});
    } catch (error) {
      // The class is private to the game, and its system calls catch no other.
      this.#ErrnoError = Object(error).constructor;
    }
  }

  /** @param {Sock} sock @param {SocketState} state */
  adopt(sock, state = new SocketState()) {
    Object.assign(sock, { sock_ops: this, state, recv_queue: state.queue });
    state.sock = sock;
    const own = () => (state.binding?.isLoopback ? "127.0.0.1" : (this.#room.address ?? "0.0.0.0"));
    Object.defineProperty(sock, "saddr", { configurable: true, get: () => addressFor(sock, own()) });
    return sock;
  }

  /** @param {Sock} sock @param {string} address @param {number} port */
  bind(sock, address, port) {
    const { state } = sock;
    const host = hostOf(address);
    if (state.binding || state.phase !== "new") throw this.#error("EINVAL");
    if (!this.#room.isOwn(host) && !isBroadcast(host)) throw this.#error("EADDRNOTAVAIL");
    /** @type {Binding} */
    const binding = { protocol: isStream(sock) ? "tcp" : "udp", port, isLoopback: isLoopback(host), isShared: state.isShared, isIpv6: sock.family === FAMILY_IPV6 };
    if (!isStream(sock)) binding.received = (data, from) => this.#receiveDatagram(sock, data, from);
    const refusal = this.#room.ports.bind(binding);
    if (refusal) throw this.#error(refusal);
    [state.binding, sock.sport] = [binding, binding.port];
  }

  /** @param {Sock} sock @param {string} address @param {number} port */
  connect(sock, address, port) {
    const { state } = sock;
    if (state.pending) throw this.#error("EOPNOTSUPP");
    if (state.phase !== "new") throw this.#error(state.failure ?? (state.phase === "connecting" ? "EALREADY" : "EISCONN"));
    [sock.daddr, sock.dport, state.peer] = [address, port, { host: hostOf(address), port }];
    if (!isStream(sock)) return void this.#portOf(sock);
    [sock.sport, state.phase] = [state.binding?.port ?? this.#room.ports.free("tcp"), "connecting"];
    state.stream = this.#room.connect(sock.sport, state.peer, this.#streamEvents(state));
    // A blocking socket cannot wait here, so it goes on as if it were connected, and what it sends is queued.
    if (sock.stream.flags & FLAG_NONBLOCK) throw this.#error("EINPROGRESS");
  }

  /** @param {Sock} sock @param {number} backlog */
  listen(sock, backlog) {
    const { state } = sock;
    if (backlog === SHARE_PORT) return void (state.isShared = true);
    if (!isStream(sock)) throw this.#error("EOPNOTSUPP");
    if (state.phase !== "new") throw this.#error("EINVAL");
    this.#portOf(sock);
    const pending = (state.pending ??= []);
    /** @type {Binding} */ (state.binding).accepted = (peer, open) => {
      const connection = Object.assign(new SocketState(), { peer, phase: "connected" });
      connection.stream = open(this.#streamEvents(connection));
      if (pending.length === MAX_PENDING) return connection.stream.close();
      pending.push(connection);
      this.#emit("connection", state);
    };
    this.#room.ports.changed();
    this.#emit("listen", state);
  }

  /** @param {Sock} listener */
  accept(listener) {
    const { pending } = listener.state;
    if (!pending?.length) throw this.#error(pending ? "EAGAIN" : "EINVAL");
    const sock = this.adopt(this.#sockfs.createSocket(listener.family, listener.type, listener.protocol), pending.shift());
    const { host, port } = /** @type {Endpoint} */ (sock.state.peer);
    [sock.sport, sock.daddr, sock.dport, sock.stream.flags] = [listener.sport, addressFor(sock, host), port, listener.stream.flags];
    return sock;
  }

  /** @param {Sock} sock @param {ArrayBufferView | ArrayBuffer} buffer @param {number} offset @param {number} length @param {string} [address] @param {number} [port] */
  sendmsg(sock, buffer, offset, length, address, port) {
    const { state } = sock;
    const view = ArrayBuffer.isView(buffer) ? buffer : new Uint8Array(buffer);
    const data = new Uint8Array(view.buffer, view.byteOffset + offset, length).slice();
    if (isStream(sock)) {
      if (!state.stream || state.phase === "ended") throw this.#error(state.failure ?? (state.stream ? "EPIPE" : "ENOTCONN"));
      if (state.stream.queuedBytes >= BYTES.unsent) throw this.#error("EAGAIN");
      const taken = data.subarray(0, BYTES.unsent);
      if (length > 0) state.stream.send(taken);
      return taken.length;
    }
    const to = address === undefined || port === undefined ? state.peer : { host: hostOf(address), port };
    if (!to?.port) throw this.#error(to ? "EINVAL" : "EDESTADDRREQ");
    if (length > MAX_DATAGRAM) throw this.#error("EMSGSIZE");
    if (!this.#room.send(this.#portOf(sock), to, data)) throw this.#error("ENETUNREACH");
    return length;
  }

  /** @param {Sock} sock @param {number} length */
  recvmsg(sock, length, flags = 0) {
    const { state } = sock;
    const [next] = state.queue;
    if (!next) {
      if (isStream(sock) && (state.failure || state.phase === "new")) throw this.#error(state.failure ?? "ENOTCONN");
      if (state.phase === "ended") return null;
      throw this.#error("EAGAIN");
    }
    const buffer = next.data.subarray(0, length);
    if (!(flags & FLAG_PEEK)) {
      const rest = next.data.subarray(isStream(sock) ? length : Infinity);
      state.queuedBytes -= next.data.length - rest.length + (rest.length > 0 ? 0 : OVERHEAD);
      if (rest.length > 0) next.data = rest;
      else state.queue.shift();
    }
    return { buffer, addr: addressFor(sock, next.addr), port: next.port };
  }

  /** @param {Sock} sock */
  poll(sock) {
    const { queue, pending, phase, stream } = sock.state;
    if (phase === "ended") return POLL.readable | POLL.writable | (queue.length > 0 ? 0 : POLL.hungUp);
    const isWritable = !isStream(sock) || (phase === "connected" && Number(stream?.queuedBytes) < BYTES.unsent);
    return ((pending ?? queue).length > 0 ? POLL.readable : 0) | (isWritable ? POLL.writable : 0);
  }

  /** Only `FIONREAD` comes here, which Emscripten answers from `recv_queue`. @param {unknown[]} args */
  ioctl(...args) {
    return this.#original.ioctl(...args);
  }

  /** @param {Sock} sock */
  close({ state }) {
    if (state.binding) this.#room.ports.unbind(state.binding);
    [state, ...(state.pending?.splice(0) ?? [])].forEach((connection) => connection.stream?.close());
    [state.sock, state.binding, state.stream] = [undefined, undefined, undefined];
    return 0;
  }

  /** Binds a free port if the socket has none. @param {Sock} sock */
  #portOf(sock) {
    if (!sock.state.binding) this.bind(sock, "0.0.0.0", 0);
    return Number(sock.sport);
  }

  /** @param {Sock} sock @param {Bytes} data @param {Endpoint} from */
  #receiveDatagram({ state }, data, from) {
    const { peer } = state;
    const isFromPeer = peer?.port === from.port && (peer.host === from.host || [peer, from].every(({ host }) => this.#room.isOwn(host)));
    if ((!peer || isFromPeer) && state.queuedBytes < BYTES.unreadDatagrams) this.#enqueue(state, data, from);
  }

  /** @param {SocketState} state @returns {SocketEvents} */
  #streamEvents(state) {
    const end = (/** @type {SocketState["failure"]} */ failure) => {
      if (state.phase === "ended") return;
      [state.phase, state.failure] = ["ended", failure];
      if (failure && state.sock) {
        state.sock.error = ERRNO[failure];
        this.#sockfs.emit?.("error", [state.sock.stream.fd, ERRNO[failure], failure]);
      }
      this.#emit("close", state);
    };
    return {
      opened: () => {
        if (state.phase === "connecting") state.phase = "connected";
        this.#emit("open", state);
      },
      received: (data) => {
        if (state.phase === "ended" || data.length === 0) return;
        if (state.queuedBytes < BYTES.unreadStream) return this.#enqueue(state, data, /** @type {Endpoint} */ (state.peer));
        state.stream?.close();
        end("ENOBUFS");
      },
      closed: (why) => end(state.phase === "connecting" ? "ECONNREFUSED" : isOrderly(why) ? undefined : "ECONNRESET"),
    };
  }

  /** @param {SocketState} state @param {Bytes} data @param {Endpoint} from */
  #enqueue(state, data, { host, port }) {
    state.queue.push({ addr: host, port, data });
    state.queuedBytes += data.length + OVERHEAD;
    this.#emit("message", state);
  }

  /** For `emscripten_set_socket_*_callback`. The game may be inside a socket call, so it is told afterwards. @param {string} event @param {SocketState} state */
  #emit(event, state) {
    queueMicrotask(() => state.sock && this.#sockfs.emit?.(event, state.sock.stream.fd));
  }

  /** @param {keyof typeof ERRNO} name */
  #error(name) {
    return new this.#ErrnoError(ERRNO[name]);
  }
}

const isStream = (/** @type {Sock} */ sock) => sock.type === TYPE_STREAM;

/** An IPv6 socket reaches the room through IPv4-mapped addresses. @param {string} address */
function hostOf(address) {
  if (address === "::" || address === "::1") return address === "::" ? "0.0.0.0" : "127.0.0.1";
  return address.startsWith(MAPPED) ? address.slice(MAPPED.length) : address;
}

/** @param {Sock} sock @param {string} host */
function addressFor(sock, host) {
  return sock.family === FAMILY_IPV6 ? MAPPED + host : host;
}
