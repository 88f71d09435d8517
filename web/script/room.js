// The page's membership of a room, on a `lan` route. It is the page's IP stack: what is for the page
// itself is delivered here, and all else goes to the proxy.

import { ACCEPT, CONNECT, JOIN, PORTS, ROOM, guarded, ignore, join, labelOf, textOf, viewOf } from "./common.js";
import { Ports } from "./ports.js";
import { Socket } from "./sockets.js";
/** @import { Bytes } from "./common.js" */
/** @import { Invitation } from "./invitation.js" */
/** @import { Mux } from "./mux.js" */
/** @import { Endpoint, Stream } from "./ports.js" */
/** @import { SocketEvents } from "./sockets.js" */

/** The page's own port, and the other end's address and port. */
const ENDS = 8;
const LOOPBACK = "127.0.0.1";
/** What Emscripten's `gethostname` gives. */
export const HOST_NAME = "emscripten";
/** After these the page joins again by itself. After any other reason, it does so when the game next sends. */
const PASSING = ["unreachable", "shutdown", "draining", "route_changed", "idle", "session_limit", "room_full", "room_limit"];
const NOBODY_LISTENS = "upstream_refused: nothing listens on the port";
const NO_ADDRESS = "no_member: a room has only IPv4 addresses, and no names";

/**
 * @typedef {object} RoomEvents
 * @property {() => void} changed The page's address or the members have changed.
 * @property {(why: string, ban?: TollbridgeBan) => void} left
 */

export class Room {
  /** The room's public name. @type {string | null} */
  id = null;
  /** It is kept while the page is out of the room, so that it can be asked for again. @type {string | null} */
  address = null;
  /** @type {readonly string[]} */
  members = [];
  ports = new Ports(() => this.#announcePorts());
  /** @type {RoomEvents[]} */
  observers = [];
  #mux;
  /** @type {Socket | undefined} */
  #socket;
  #hasWarned = false;

  /** @param {Mux} mux @param {Invitation} invitation */
  constructor(mux, invitation) {
    this.#mux = mux;
    this.invitation = invitation;
    mux.onOtherFrame = (type, id, body) => {
      if (type === ROOM) this.#describe(JSON.parse(textOf(body)));
      if (type === ACCEPT && body.length >= ENDS) this.#accept(id, ...readEnds(body));
    };
    /** Resolves when the page has joined, or has first failed to. @type {Promise<void>} */
    this.settled = new Promise((resolve) => this.observers.push({ changed: resolve, left: () => resolve() }));
    this.#join();
  }

  /** @param {string} host */
  isOwn(host) {
    return isLoopback(host) || [this.address, "0.0.0.0", HOST_NAME].includes(host);
  }

  /** Returns false if `to` is no address. @param {number} port @param {Endpoint} to @param {Bytes} data */
  send(port, to, data) {
    const isOwn = this.isOwn(to.host);
    // As on a real network, a host hears its own broadcasts.
    if (isOwn || isBroadcast(to.host)) this.#deliver(to.port, { host: this.#sourceFor(to.host), port }, data, true);
    if (isOwn) return true;
    const ends = this.#ends(port, to);
    if (ends) (this.#socket ?? this.#join()).send(join(ends, data), ENDS);
    return Boolean(ends);
  }

  /** @param {number} port @param {Endpoint} to @param {SocketEvents} events @returns {Stream} */
  connect(port, to, events) {
    if (this.isOwn(to.host)) return this.#connectLocally(port, to, events);
    const ends = this.#ends(port, to);
    if (!ends) return refused(events, NO_ADDRESS);
    if (!this.#socket) this.#join();
    // The proxy takes frames in order, so it has the page's `JOIN` by then.
    return new Socket(this.#mux, to.host, to.port, "tcp", { ...events, opening: () => [CONNECT, ends] });
  }

  #join() {
    const secret = new TextEncoder().encode(this.invitation.secret);
    return (this.#socket = new Socket(this.#mux, "room", 0, "datagrams", {
      opening: () => [JOIN, join(octetsOf(this.address ?? "") ?? new Uint8Array(4), secret)],
      opened: () => this.#announcePorts(),
      received: (data) => data.length >= ENDS && this.#deliver(...readEnds(data), data.subarray(ENDS), false),
      closed: (why, ban) => {
        [this.#socket, this.members] = [undefined, []];
        if (PASSING.includes(labelOf(why))) this.#join();
        this.observers.forEach((observer) => guarded(() => observer.left(why, ban)));
      },
    }));
  }

  /** @param {{ id: string, address: string, members: string[] }} description */
  #describe({ id, address, members }) {
    [this.id, this.address, this.members] = [id, address, Object.freeze(members)];
    this.observers.forEach((observer) => guarded(observer.changed));
  }

  #announcePorts() {
    if (this.#socket?.isOpened) this.#mux.send(PORTS, this.ports.encode());
  }

  /**
   * A datagram does not say whether it was a broadcast, so all sockets that share its port get it.
   * @param {number} port @param {Endpoint} from @param {Bytes} data @param {boolean} isLocal
   */
  #deliver(port, from, data, isLocal) {
    this.ports.receivers("udp", port, isLocal).forEach((binding) => binding.received?.(data, from));
  }

  /** @param {number} id @param {number} port @param {Endpoint} from */
  #accept(id, port, from) {
    const open = (/** @type {SocketEvents} */ events) => {
      const socket = new Socket(this.#mux, from.host, from.port, "tcp", events);
      this.#mux.adopt(socket, id);
      return socket;
    };
    const [listener] = this.ports.receivers("tcp", port, false);
    if (listener?.accepted) listener.accepted(from, open);
    else open({ opened: ignore, received: ignore, closed: ignore }).close();
  }

  /** @param {number} port @param {Endpoint} to @param {SocketEvents} near @returns {Stream} */
  #connectLocally(port, to, near) {
    const [listener] = this.ports.receivers("tcp", to.port, true);
    const toward = (/** @type {SocketEvents} */ far) => ({
      send: (/** @type {Bytes} */ data) => far.received(data),
      close: () => queueMicrotask(() => far.closed("server_closed: the other end closed the connection")),
      queuedBytes: 0,
    });
    /** @type {Stream | undefined} */
    let stream;
    listener?.accepted?.({ host: this.#sourceFor(to.host), port }, (far) => {
      stream = toward(far);
      queueMicrotask(near.opened);
      return toward(near);
    });
    return stream ?? refused(near, NOBODY_LISTENS);
  }

  /** @param {string} host */
  #sourceFor(host) {
    return isLoopback(host) ? LOOPBACK : (this.address ?? LOOPBACK);
  }

  /** @param {number} port @param {Endpoint} to */
  #ends(port, to) {
    const octets = octetsOf(to.host);
    if (octets) return Uint8Array.of(port >> 8, port, ...octets, to.port >> 8, to.port);
    if (!this.#hasWarned) console.warn(`tollbridge: ${to.host}: ${NO_ADDRESS}`);
    this.#hasWarned = true;
  }
}

/** @param {string} host */
export const isLoopback = (host) => host === "localhost" || (host.startsWith("127.") && Boolean(octetsOf(host)));

/** @param {string} host */
export function isBroadcast(host) {
  const octets = octetsOf(host);
  return octets !== undefined && (octets[3] === 255 || octets[0] >> 4 === 0xe);
}

/** @param {string} host */
function octetsOf(host) {
  const octets = /^\d{1,3}(\.\d{1,3}){3}$/.test(host) ? host.split(".").map(Number) : undefined;
  return octets?.every((octet) => octet <= 255) ? Uint8Array.from(octets) : undefined;
}

/** @param {Bytes} bytes @returns {[number, Endpoint]} */
function readEnds(bytes) {
  const view = viewOf(bytes);
  return [view.getUint16(0), { host: bytes.subarray(2, 6).join("."), port: view.getUint16(6) }];
}

/** @param {SocketEvents} events @param {string} why @returns {Stream} */
function refused(events, why) {
  queueMicrotask(() => events.closed(why));
  return { send: ignore, close: ignore, queuedBytes: 0 };
}
