// Puts a room's sockets in the place of Emscripten's socket layer, SOCKFS. That one makes a WebSocket for
// each destination, and so can neither broadcast, nor hear from a stranger, nor listen.

import { BsdSocket, ERRNO } from "./bsd.js";
import { ANY, LOOPBACK } from "./ipv4.js";
/** @import { ErrorName } from "./bsd.js" */
/** @import { Room } from "./room.js" */

export const [AF_INET, AF_INET6, SOCK_STREAM, SOCK_DGRAM] = [2, 10, 1, 2];
const [O_NONBLOCK, MSG_PEEK] = [2048, 2];
const MAPPED = "::ffff:";
/** Emscripten's `setsockopt` never reaches JavaScript, so tollbridge-lan.c passes `SO_REUSEADDR` as this backlog. */
const SHARE_PORT = -0x7462;

/** @typedef {Record<string, any>} GameObject One of Emscripten's objects, whose properties Closure may have renamed. */
/** @typedef {{ tollbridgeLayer: GameObject, renamed: Record<string, string> }} LinkedLayer What tollbridge-lan.c hands over. */

/** The names that lead to the page itself, with their addresses. Emscripten's `gethostname` gives the first. @param {Room} room */
export function ownNames(room) {
  return new Map([["emscripten", room.sourceFor()], ["localhost", LOOPBACK]]);
}

/**
 * From now on, each socket that `sockfs` makes is in the room. `adopt` is for one that it is making just now.
 * @param {Room} room @param {GameObject} sockfs @param {LinkedLayer["renamed"]} renamed The properties' real names, by their names in this build.
 */
export function replaceSocketLayer(room, sockfs, renamed = {}) {
  const keys = new Map(Object.entries(renamed).map(([key, name]) => [name, key]));
  const key = (/** @type {string} */ name) => keys.get(name) ?? name;
  /** @template T @param {Record<string, T>} object */
  const rename = (object) => Object.fromEntries(Object.entries(object).map(([name, value]) => [key(name), value]));

  const original = sockfs[key("websocket_sock_ops")];
  const createSocket = sockfs[key("createSocket")].bind(sockfs);
  // The game's system calls catch only a class of its own.
  const ErrnoError = thrownBy(() => original[key("accept")]({})).constructor;
  const error = (/** @type {ErrorName} */ name) => new ErrnoError(ERRNO[name]);

  /** Gives `sock` the fields and the operations that Emscripten's system calls use. @param {GameObject} sock @param {BsdSocket} [accepted] */
  function adopt(sock, accepted) {
    const [family, type, protocol] = ["family", "type", "protocol"].map((name) => sock[key(name)]);
    const socket = accepted ?? new BsdSocket(room, { isTcp: type === SOCK_STREAM, isIpv6: family === AF_INET6, error });
    const file = (/** @type {string} */ field) => sock[key("stream")][key(field)];
    const addressOf = (/** @type {string} */ host) => (family === AF_INET6 && !host.includes(":") ? MAPPED + host : host);
    const endpointOf = (/** @type {string} */ address, /** @type {number} */ port) => ({ host: hostOf(room, address), port });

    Object.defineProperties(sock, rename({
      saddr: { get: () => addressOf(socket.host) },
      sport: { get: () => socket.port },
      daddr: { get: () => socket.peer && addressOf(socket.peer.host) },
      dport: { get: () => socket.peer?.port },
      // Emscripten answers `FIONREAD` from this.
      recv_queue: { get: () => [{ data: { length: socket.readableBytes } }] },
    }));

    sock[key("sock_ops")] = rename({
      /** @param {unknown} _ @param {string} address @param {number} port */
      bind: (_, address, port) => socket.bind(endpointOf(address, port)),
      /** @param {unknown} _ @param {number} backlog */
      listen: (_, backlog) => (backlog === SHARE_PORT ? (socket.isShared = true) : socket.listen()),
      accept() {
        const connection = socket.accept();
        return adopt(createSocket(family, type, protocol), connection);
      },
      /** @param {unknown} _ @param {string} address @param {number} port */
      connect: (_, address, port) => socket.connect(endpointOf(address, port), !(file("flags") & O_NONBLOCK)),
      /** @param {unknown} _ @param {ArrayBufferView} heap @param {number} offset @param {number} length @param {string} [address] @param {number} [port] */
      sendmsg: (_, heap, offset, length, address, port = 0) =>
        socket.send(new Uint8Array(heap.buffer, heap.byteOffset + offset, length), address ? endpointOf(address, port) : undefined),
      /** @param {unknown} _ @param {number} length */
      recvmsg(_, length, flags = 0) {
        const message = socket.receive(length, Boolean(flags & MSG_PEEK));
        return message && { buffer: message.data, [key("addr")]: addressOf(message.from.host), [key("port")]: message.from.port };
      },
      poll: () => socket.poll(),
      ioctl: original[key("ioctl")],
      close: () => socket.close(),
    });

    // These are `SO_ERROR`, and the events of `emscripten_set_socket_*_callback`.
    const onEvent = (/** @type {string} */ event) => {
      const failure = event === "error" && socket.failure;
      if (failure) sock[key("error")] = ERRNO[failure];
      const emit = () => sockfs[key("emit")]?.(event, failure ? [file("fd"), ERRNO[failure], failure] : file("fd"));
      // The game may be inside a socket call, so it is told afterwards, unless it has closed the socket by then.
      queueMicrotask(() => socket.onEvent === onEvent && emit());
    };
    socket.onEvent = onEvent;
    if (socket.readableBytes > 0) onEvent("message");
    return sock;
  }

  sockfs[key("createSocket")] = (/** @type {number[]} */ ...args) => adopt(createSocket(...args));
  return { adopt };
}

/** An IPv6 socket reaches the room through IPv4-mapped addresses. @param {Room} room @param {string} address */
function hostOf(room, address) {
  if (address === "::") return ANY;
  if (address === "::1") return LOOPBACK;
  if (address.startsWith(MAPPED)) return address.slice(MAPPED.length);
  return ownNames(room).get(address) ?? address;
}

/** @param {() => void} call @returns {any} */
function thrownBy(call) {
  try {
    call();
  } catch (error) {
    return error;
  }
}
