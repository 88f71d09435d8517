// Many sockets on one connection. docs/reference/wire-format.md has the frames.

import { Alarm, CLOSE, CLOSED_HERE, CREDIT, DATA, ERROR, OPEN, OPENED, OVERHEAD, SOCKETS, guarded, isOrderly, join, labelOf, now, textOf, viewOf } from "./common.js";
import { Dialer } from "./dialer.js";
import { Backlog, Refusals } from "./sockets.js";
/** @import { Bytes } from "./common.js" */
/** @import { Socket } from "./sockets.js" */
/** @import { Settings } from "./tag.js" */

const WINDOW = 256 << 10;
/** Under the proxy's 500, as frames bunch up on the way. */
const OPENS_PER_SECOND = 400;
const BROKEN = "client_error: the connection to the proxy broke, and streams do not resume";

/** Puts the sockets on whichever connection there is. */
export class Trunk {
  backlog = new Backlog();
  /** The proxy has opened a UDP socket as one. */
  carriesDatagrams = false;
  hasBeenUsed = false;
  #refusals = new Refusals();
  /** It spaces out only what the console is told, as a server that is down may be back at any time. */
  #bounces = new Refusals();
  #dialer;
  /** @type {Set<Socket>} */
  #sockets = new Set();
  /** @type {Map<number, Socket>} */
  #numbered = new Map();
  /** Those with an `OPEN`, data or a `CLOSE` to send. @type {Set<Socket>} */
  #waiting = new Set();
  /** Each destination's lanes that are taken, as "LANE NAME". @type {Set<string>} */
  #lanes = new Set();
  #lastId = 0;
  #opens = { left: SOCKETS, at: 0 };
  #alarm = new Alarm(() => this.#attendAll());

  /** @param {Settings} settings */
  constructor(settings) {
    this.#dialer = new Dialer(settings, {
      isWanted: () => this.#sockets.size > 0,
      ready: () => this.#attendAll(),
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

  /** Gives the socket's lane. @param {Socket} socket */
  add(socket) {
    let lane = 0;
    while (!socket.isTcp && this.#lanes.has(`${lane} ${socket.name}`)) lane++;
    this.#lanes.add(`${lane} ${socket.name}`);
    this.#sockets.add(socket);
    this.hasBeenUsed = true;
    queueMicrotask(() => this.attend(socket));
    return lane;
  }

  /** Sends what can be sent for the socket, and sees to it that the rest follows. @param {Socket} socket */
  attend(socket) {
    if (socket.state === "closed") return;
    const isDone = () => socket.state === "closing" && socket.queue.length === 0;
    if (!isDone()) {
      this.#waiting.add(socket);
      if (!socket.id && !this.#open(socket)) return;
      while (socket.queue.length > 0) {
        if (socket.window <= 0) return;
        if (!this.#dialer.transport) return;
        if (this.#dialer.isCongested(socket.isOpened && socket.isLossy)) return this.#alarm.within(4);
        this.#sendNext(socket);
      }
    }
    // Until `OPENED` the proxy may have nowhere to send the last words, and `CLOSE` would discard them.
    if (isDone() && socket.early.length === 0) this.#shut(socket, CLOSED_HERE);
    this.#waiting.delete(socket);
  }

  /** @param {Socket} socket @param {string} why */
  abort(socket, why) {
    this.#refusals.note(socket.name, why);
    this.#shut(socket, why);
  }

  #attendAll() {
    [...this.#waiting].forEach((socket) => this.attend(socket));
  }

  /** @param {Socket} socket */
  #open(socket) {
    const wait = Math.max(this.#refusals.wait(this.proxy), this.#refusals.wait(socket.name));
    if (wait > 0) return this.#alarm.within(wait);
    if (!this.#dialer.transport) return this.#dialer.dial();
    const left = Math.min(SOCKETS, this.#opens.left + ((now() - this.#opens.at) * OPENS_PER_SECOND) / 1000);
    if (left < 1 || (this.#numbered.size >= SOCKETS && !this.#makeRoom())) return this.#alarm.within(50);
    this.#opens = { left: left - 1, at: now() };

    do this.#lastId = (this.#lastId % 0xffff) + 1;
    while (this.#numbered.has(this.#lastId));
    [socket.id, socket.window] = [this.#lastId, WINDOW];
    this.#numbered.set(socket.id, socket);
    const head = Uint8Array.of(Number(socket.isTcp), Math.min(socket.lane, 0xff), socket.port >> 8, socket.port);
    this.#dialer.send(OPEN, socket.id, join(head, new TextEncoder().encode(socket.host)));
    return true;
  }

  /** Takes the number of the datagram socket that was used least recently. Its next datagram opens it again. */
  #makeRoom() {
    let oldest;
    for (const socket of this.#numbered.values()) {
      if (socket.isLossy && socket.isOpened && socket.usedAt < (oldest?.usedAt ?? Infinity)) oldest = socket;
    }
    if (!oldest) return false;
    this.#dialer.send(CLOSE, oldest.id);
    this.#unnumber(oldest);
    return true;
  }

  /** @param {Socket} socket */
  #sendNext(socket) {
    const data = this.backlog.shift(socket);
    socket.window -= data.length + OVERHEAD;
    if (!socket.isOpened) socket.early.push(data);
    if (socket.isOpened && socket.isLossy) this.#dialer.sendDatagram(socket.id, data);
    else this.#dialer.send(DATA, socket.id, data);
  }

  /** @param {number} type @param {number} id @param {Bytes} body */
  #receive(type, id, body) {
    const socket = this.#numbered.get(id);
    if (!socket) return;
    if (type === DATA && socket.state === "open") {
      socket.usedAt = now();
      guarded(() => socket.owner.received(body.slice()));
    } else if (type === OPENED) {
      this.#opened(socket, body[0] === 0);
    } else if (type === CREDIT && body.length >= 4) {
      socket.window += viewOf(body).getUint32(0);
      this.attend(socket);
    } else if (type === ERROR) {
      this.#bounces.note(socket.name, textOf(body));
      guarded(() => socket.owner.bounced?.(textOf(body)));
    } else if (type === CLOSE) {
      const why = textOf(body);
      const hint = ["destination_denied", "special_address"].includes(labelOf(why)) ? socket.owner.hint : "";
      if (!isOrderly(why)) this.#refusals.note(socket.name, why, hint);
      this.#end(socket, why);
    }
  }

  /** @param {Socket} socket @param {boolean} isLossy */
  #opened(socket, isLossy) {
    [socket.isOpened, socket.isLossy, socket.early] = [true, isLossy, []];
    if (isLossy) socket.window = Infinity;
    this.carriesDatagrams ||= isLossy;
    if (isLossy) this.#dialer.wantPath();
    this.attend(socket);
    this.backlog.refill(socket);
    guarded(() => socket.owner.opened());
  }

  /** @param {boolean} isOrderly The proxy has opened all that it ever will. */
  #lost(isOrderly) {
    for (const socket of [...this.#numbered.values()].sort((a, b) => b.usedAt - a.usedAt)) {
      const mayHaveBegun = socket.isOpened || (socket.early.length > 0 && !isOrderly);
      if (!socket.isLossy && mayHaveBegun) {
        this.#end(socket, BROKEN);
      } else {
        this.backlog.refill(socket, socket.early);
        this.#unnumber(socket);
        this.#waiting.add(socket);
      }
    }
    this.#opens = { left: SOCKETS, at: now() };
  }

  /** @param {Socket} socket @param {string} why */
  #shut(socket, why) {
    // The proxy counts the socket until it has the `CLOSE`, so a page that is near the bound does not wait.
    if (socket.id) this.#dialer.closeSocket(socket.id, socket.isLossy && this.#numbered.size < SOCKETS / 2);
    this.#end(socket, why);
  }

  /** @param {Socket} socket @param {string} why @param {TollbridgeBan} [ban] */
  #end(socket, why, ban) {
    socket.state = "closed";
    this.#unnumber(socket);
    this.backlog.take(socket);
    this.#sockets.delete(socket);
    this.#waiting.delete(socket);
    this.#lanes.delete(`${socket.lane} ${socket.name}`);
    queueMicrotask(() => socket.owner.closed(why, ban));
  }

  /** @param {Socket} socket */
  #unnumber(socket) {
    this.#numbered.delete(socket.id);
    [socket.id, socket.isOpened, socket.early] = [0, false, []];
  }
}

/** @param {TollbridgeBan} ban */
function describeBan({ reason, until }) {
  return `. The ban is for ${JSON.stringify(reason)}, and ${until ? `ends at ${until.toISOString()}` : "has no end"}`;
}
