// Many sockets on one connection. docs/reference/wire-format.md has the frames.

import { CLOSE, CLOSED_HERE, CREDIT, DATA, ERROR, MAX_SOCKETS, OPEN, OPENED, OVERHEAD, Timer, guarded, isOrderly, join, labelOf, now, textOf, viewOf } from "./common.js";
import { Dialer } from "./dialer.js";
import { Backoff, SendQueues } from "./sockets.js";
/** @import { Bytes } from "./common.js" */
/** @import { Socket } from "./sockets.js" */
/** @import { Settings } from "./tag.js" */

const WINDOW = 256 << 10;
/** Under the proxy's 500, as frames bunch up on the way. */
const OPENS_PER_SECOND = 400;
/** The proxy has the higher ones, for connections that come from a room. */
const LAST_ID = 0x7fff;
const BROKEN = "client_error: the connection to the proxy broke, and streams do not resume";

/** Multiplexes the page's sockets over the current connection, and opens them again on the next. */
export class Mux {
  queues = new SendQueues();
  /** Whether the proxy has opened any socket for datagrams, which shows that the route is not to a TCP server. */
  carriesDatagrams = false;
  hasBeenUsed = false;
  /** Takes the frames that are for no socket of the page's. @type {((type: number, id: number, body: Bytes) => void) | undefined} */
  onOtherFrame;
  #refusals = new Backoff();
  /** Used only to limit console messages. Sending is not delayed, as a server that is down may be back at any time. */
  #bounces = new Backoff();
  #dialer;
  /** @type {Set<Socket>} */
  #sockets = new Set();
  /** @type {Map<number, Socket>} */
  #byId = new Map();
  /** The sockets with an `OPEN`, data or a `CLOSE` to send. @type {Set<Socket>} */
  #waiting = new Set();
  /** Each destination's lanes that are taken, as "LANE NAME". @type {Map<string, Socket>} */
  #lanes = new Map();
  #lastId = 0;
  #opens = { left: MAX_SOCKETS, at: 0 };
  #timer = new Timer(() => this.#flushAll());

  /** @param {Settings} settings */
  constructor(settings) {
    this.#dialer = new Dialer(settings, {
      isWanted: () => this.#sockets.size > 0,
      ready: () => this.#flushAll(),
      frame: (type, id, body) => this.#receive(type, id, body),
      lost: (isOrderly) => this.#lost(isOrderly),
      refused: (why, ban) => {
        if (this.#sockets.size > 0) this.#refusals.note(settings.name, why, ban ? describeBan(ban) : "");
        this.#sockets.forEach((socket) => this.#end(socket, why, ban));
      },
    });
    this.proxy = settings.name;
  }

  get transport() {
    return this.#dialer.transport;
  }

  get transports() {
    return this.#dialer.transports;
  }

  set transports(transports) {
    this.#dialer.transports = transports;
  }

  /** Registers a socket, and returns its lane. @param {Socket} socket */
  add(socket) {
    let lane = 0;
    while (!socket.isTcp && this.#lanes.has(`${lane} ${socket.name}`)) lane++;
    this.#lanes.set(`${lane} ${socket.name}`, socket);
    this.#sockets.add(socket);
    this.hasBeenUsed = true;
    queueMicrotask(() => this.flush(socket));
    return lane;
  }

  /** Takes a new socket for the stream that the proxy has opened under this id. @param {Socket} socket @param {number} id */
  adopt(socket, id) {
    [socket.id, socket.window, socket.isOpened] = [id, WINDOW, true];
    this.#byId.set(id, socket);
  }

  /** Sends a frame that is for no socket, if there is a connection. @param {number} type @param {Bytes} body */
  send(type, body) {
    this.#dialer.send(type, 0, body);
  }

  /** Sends what can be sent for the socket now, and schedules the rest. @param {Socket} socket */
  flush(socket) {
    if (socket.state === "closed") return;
    const isDone = () => socket.state === "closing" && socket.queue.length === 0;
    if (!isDone()) {
      this.#waiting.add(socket);
      if (!socket.id && !this.#open(socket)) return;
      while (socket.queue.length > 0) {
        if (socket.window <= 0) return;
        if (!this.#dialer.transport) return;
        if (this.#dialer.isCongested(socket.isOpened && socket.isLossy)) return this.#timer.within(4);
        this.#sendNext(socket);
      }
    }
    // Until `OPENED` the proxy may have nowhere to send the socket's last data, and `CLOSE` would discard it.
    if (isDone() && socket.early.length === 0) this.#close(socket, CLOSED_HERE);
    this.#waiting.delete(socket);
  }

  /** @param {Socket} socket @param {string} why */
  abort(socket, why) {
    this.#refusals.note(socket.name, why);
    this.#close(socket, why);
  }

  #flushAll() {
    [...this.#waiting].forEach((socket) => this.flush(socket));
  }

  /** @param {Socket} socket */
  #open(socket) {
    const first = socket.events.opensAfter?.();
    if (first && !first.id) this.flush(first);
    if (first && !first.id) return false;
    const wait = Math.max(this.#refusals.wait(this.proxy), this.#refusals.wait(socket.name));
    if (wait > 0) return this.#timer.within(wait);
    if (!this.#dialer.transport) return this.#dialer.dial();
    const left = Math.min(MAX_SOCKETS, this.#opens.left + ((now() - this.#opens.at) * OPENS_PER_SECOND) / 1000);
    if (left < 1 || (this.#byId.size >= MAX_SOCKETS && !this.#makeRoom())) return this.#timer.within(50);
    this.#opens = { left: left - 1, at: now() };

    do this.#lastId = (this.#lastId % LAST_ID) + 1;
    while (this.#byId.has(this.#lastId));
    [socket.id, socket.window] = [this.#lastId, WINDOW];
    this.#byId.set(socket.id, socket);
    const head = Uint8Array.of(Number(socket.isTcp), Math.min(socket.lane, 0xff), socket.port >> 8, socket.port);
    const [type, body] = socket.events.opening?.() ?? [OPEN, join(head, new TextEncoder().encode(socket.host))];
    this.#dialer.send(type, socket.id, body);
    return true;
  }

  /** Frees the id of the datagram socket that was used least recently. Its next datagram opens it again. */
  #makeRoom() {
    let oldest;
    for (const socket of this.#byId.values()) {
      if (socket.isLossy && socket.isOpened && socket.usedAt < (oldest?.usedAt ?? Infinity)) oldest = socket;
    }
    if (!oldest) return false;
    this.#dialer.send(CLOSE, oldest.id);
    this.#releaseId(oldest);
    return true;
  }

  /** @param {Socket} socket */
  #sendNext(socket) {
    const data = this.queues.shift(socket);
    socket.window -= data.length + OVERHEAD;
    if (!socket.isOpened) socket.early.push(data);
    if (socket.isOpened && socket.isLossy) this.#dialer.sendDatagram(socket.id, data);
    else this.#dialer.send(DATA, socket.id, data);
  }

  /** @param {number} type @param {number} id @param {Bytes} body */
  #receive(type, id, body) {
    const socket = this.#byId.get(id);
    if (!socket) return this.onOtherFrame?.(type, id, body);
    if (type === DATA && socket.state === "open") {
      socket.usedAt = now();
      guarded(() => socket.events.received(body.slice()));
    } else if (type === OPENED) {
      if (body.length > 1) this.#changeLane(socket, body[1]);
      this.#opened(socket, body[0] === 0);
    } else if (type === CREDIT && body.length >= 4) {
      socket.window += viewOf(body).getUint32(0);
      this.flush(socket);
    } else if (type === ERROR) {
      this.#bounces.note(socket.name, textOf(body));
      guarded(() => socket.events.bounced?.(textOf(body)));
    } else if (type === CLOSE) {
      const why = textOf(body);
      const hint = ["destination_denied", "special_address"].includes(labelOf(why)) ? socket.events.hint : "";
      if (!isOrderly(why)) this.#refusals.note(socket.name, why, hint, socket.events.longestBackoffMs);
      this.#end(socket, why);
    }
  }

  /** The socket has to ask for the same lane after a resume, to keep its source port. @param {Socket} socket @param {number} lane */
  #changeLane(socket, lane) {
    this.#freeLane(socket);
    socket.lane = lane;
    this.#lanes.set(`${lane} ${socket.name}`, socket);
  }

  /** The proxy may have moved another socket into the lane that this one asked for. @param {Socket} socket */
  #freeLane(socket) {
    const key = `${socket.lane} ${socket.name}`;
    if (this.#lanes.get(key) === socket) this.#lanes.delete(key);
  }

  /** @param {Socket} socket @param {boolean} isLossy */
  #opened(socket, isLossy) {
    [socket.isOpened, socket.isLossy, socket.early] = [true, isLossy, []];
    if (isLossy) socket.window = Infinity;
    this.carriesDatagrams ||= isLossy;
    if (isLossy) this.#dialer.wantPath();
    this.flush(socket);
    this.queues.refill(socket);
    guarded(() => socket.events.opened());
  }

  /** @param {boolean} isOrderly The proxy ended the connection itself, so it dropped the data of sockets without an `OPENED`. */
  #lost(isOrderly) {
    for (const socket of [...this.#byId.values()].sort((a, b) => b.usedAt - a.usedAt)) {
      const mayHaveStarted = socket.isOpened || (socket.early.length > 0 && !isOrderly);
      if (!socket.isLossy && mayHaveStarted) {
        this.#end(socket, BROKEN);
      } else {
        this.queues.refill(socket, socket.early);
        this.#releaseId(socket);
        this.#waiting.add(socket);
      }
    }
    this.#opens = { left: MAX_SOCKETS, at: now() };
  }

  /** @param {Socket} socket @param {string} why */
  #close(socket, why) {
    // The proxy counts the socket until it has the `CLOSE`, so a page that is near the bound does not wait.
    if (socket.id) this.#dialer.closeSocket(socket.id, socket.isLossy && this.#byId.size < MAX_SOCKETS / 2);
    this.#end(socket, why);
  }

  /** @param {Socket} socket @param {string} why @param {TollbridgeBan} [ban] */
  #end(socket, why, ban) {
    socket.state = "closed";
    this.#releaseId(socket);
    this.queues.take(socket);
    this.#sockets.delete(socket);
    this.#waiting.delete(socket);
    this.#freeLane(socket);
    queueMicrotask(() => socket.events.closed(why, ban));
  }

  /** @param {Socket} socket */
  #releaseId(socket) {
    this.#byId.delete(socket.id);
    [socket.id, socket.isOpened, socket.early] = [0, false, []];
  }
}

/** @param {TollbridgeBan} ban */
function describeBan({ reason, until }) {
  return `. The ban is for ${JSON.stringify(reason)}, and ${until ? `ends at ${until.toISOString()}` : "has no end"}`;
}
