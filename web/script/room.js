// The page's membership of a room, on a `lan` route. It is the page's IP stack: what is for the page
// itself is delivered here, and all else goes to the proxy.

import { ACCEPT, CONNECT, JOIN, PORTS, ROOM, guarded, ignore, join, labelOf, textOf, viewOf } from "./common.js";
import { ANY, LOOPBACK, isBroadcast, isLoopback, octetsOf } from "./ipv4.js";
import { Ports } from "./ports.js";
import { Socket } from "./sockets.js";
/** @import { Bytes } from "./common.js" */
/** @import { Invitation } from "./invitation.js" */
/** @import { Endpoint } from "./ipv4.js" */
/** @import { Mux } from "./mux.js" */
/** @import { Stream, StreamEvents } from "./ports.js" */

/** The page's own port, and the other end's address and port. */
const ENDS = 8;
/** After these the page joins again by itself. After any other reason, it does so when the game next sends. */
const TRANSIENT_REASONS = ["unreachable", "shutdown", "draining", "route_changed", "idle", "session_limit", "room_full", "room_limit", "ip_room_limit"];
/** A game that was refused may try again soon, because a friend may start to listen at any time. */
const RETRY_CONNECT_MS = 500;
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
    return isLoopback(host) || host === ANY || host === this.address;
  }

  /** The page's address, as `host` sees it. @param {string} [host] */
  sourceFor(host) {
    return host && isLoopback(host) ? LOOPBACK : (this.address ?? LOOPBACK);
  }

  /** Returns false if `to` is no address. @param {number} port @param {Endpoint} to @param {Bytes} data */
  send(port, to, data) {
    const isOwn = this.isOwn(to.host);
    // As on a real network, a host hears its own broadcasts.
    if (isOwn || isBroadcast(to.host)) this.#deliver(to.port, { host: this.sourceFor(to.host), port }, data, isLoopback(to.host));
    if (isOwn) return true;
    const ends = this.#ends(port, to);
    if (ends) (this.#socket ?? this.#join()).send(join(ends, data), ENDS);
    return Boolean(ends);
  }

  /** @param {number} port @param {Endpoint} to @param {StreamEvents} events @returns {Stream} */
  connect(port, to, events) {
    if (this.isOwn(to.host)) return this.#connectLocally(port, to, events);
    const ends = this.#ends(port, to);
    if (!ends) return refused(events, NO_ADDRESS);
    if (!this.#socket) this.#join();
    return new Socket(this.#mux, to.host, to.port, "tcp", {
      ...events,
      longestBackoffMs: RETRY_CONNECT_MS,
      opening: () => [CONNECT, ends],
      opensAfter: () => this.#socket,
    });
  }

  #join() {
    const secret = new TextEncoder().encode(this.invitation.secret);
    return (this.#socket = new Socket(this.#mux, "room", 0, "datagrams", {
      opening: () => [JOIN, join(octetsOf(this.address ?? "") ?? new Uint8Array(4), secret)],
      opened: () => this.#announcePorts(),
      received: (data) => data.length >= ENDS && this.#deliver(...readEnds(data), data.subarray(ENDS), false),
      closed: (why, ban) => {
        [this.#socket, this.members] = [undefined, []];
        if (TRANSIENT_REASONS.includes(labelOf(why))) this.#join();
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
   * @param {number} port @param {Endpoint} from @param {Bytes} data @param {boolean} isByLoopback
   */
  #deliver(port, from, data, isByLoopback) {
    this.ports.receivers("udp", port, isByLoopback).forEach((binding) => binding.received?.(data, from));
  }

  /** @param {number} id @param {number} port @param {Endpoint} from */
  #accept(id, port, from) {
    const open = (/** @type {StreamEvents} */ events) => {
      const socket = new Socket(this.#mux, from.host, from.port, "tcp", events);
      this.#mux.adopt(socket, id);
      return socket;
    };
    const [listener] = this.ports.receivers("tcp", port, false);
    if (listener?.accepted) listener.accepted(from, open);
    else open({ opened: ignore, received: ignore, closed: ignore }).close();
  }

  /** @param {number} port @param {Endpoint} to @param {StreamEvents} near @returns {Stream} */
  #connectLocally(port, to, near) {
    const [listener] = this.ports.receivers("tcp", to.port, isLoopback(to.host));
    const toward = (/** @type {StreamEvents} */ far) => ({
      send: (/** @type {Bytes} */ data) => far.received(data),
      close: () => queueMicrotask(() => far.closed("server_closed: the other end closed the connection")),
      get queuedBytes() {
        return far.unreadBytes?.() ?? 0;
      },
    });
    /** @type {Stream | undefined} */
    let stream;
    listener?.accepted?.({ host: this.sourceFor(to.host), port }, (far) => {
      stream = toward(far);
      queueMicrotask(near.opened);
      return toward(near);
    });
    return stream ?? refused(near, NOBODY_LISTENS);
  }

  /** @param {number} port @param {Endpoint} to */
  #ends(port, to) {
    const octets = octetsOf(to.host);
    if (octets) return Uint8Array.of(port >> 8, port, ...octets, to.port >> 8, to.port);
    if (!this.#hasWarned) console.warn(`tollbridge: ${to.host}: ${NO_ADDRESS}`);
    this.#hasWarned = true;
  }
}

/** @param {Bytes} bytes @returns {[number, Endpoint]} */
function readEnds(bytes) {
  const view = viewOf(bytes);
  return [view.getUint16(0), { host: bytes.subarray(2, 6).join("."), port: view.getUint16(6) }];
}

/** @param {StreamEvents} events @param {string} why @returns {Stream} */
function refused(events, why) {
  queueMicrotask(() => events.closed(why));
  return { send: ignore, close: ignore, queuedBytes: 0 };
}
