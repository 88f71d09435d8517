// Carries a page's game sockets to the Tollbridge that served this file, on one connection.
// docs/script-tag.md is the manual, and docs/wire-format.md has the frames.
//
// From the game down: stand-ins and the API, sockets, the trunk, and the links that it runs on.
(() => {
"use strict";

// The proxy rewrites this line when the route has a `wt` listener.
const SERVED = { webTransport: null };

/** @typedef {Uint8Array<ArrayBuffer>} Bytes */
/** @typedef {{ port: number, path: string, hashes: string[] }} WebTransportOffer */

const [DATA, OPEN, OPENED, CLOSE, CREDIT, HELLO, BYE, PING] = [0, 1, 2, 3, 4, 5, 6, 7];
const HEADER = 3;
const WINDOW = 256 << 10;
const OVERHEAD = 128;
const SOCKETS = 4096;
/** Under the proxy's 500, as frames bunch up on the way. */
const OPENS_PER_SECOND = 400;
const LARGEST_DATAGRAM = 65507;
const LARGEST_CHUNK = 64 << 10;
const PREFIX = 6;
const PORT_MESSAGE = [0xff, 0xff, 0xff, 0xff, 0x70, 0x6f, 0x72, 0x74];

/** With so many bytes in the browser's hands, the rest wait here, where they can be dropped. */
const LINK_BACKLOG = 64 << 10;
const DATAGRAMS_PER_SOCKET = 256;
const DATAGRAM_BYTES = 1 << 20;
const STREAM_BYTES = 16 << 20;

// Silence is counted in ticks, so that a page that was frozen or busy does not blame the network.
const TICK_MS = 500;
const TICKS = { pingIfSending: 2, pingIfIdle: 10, answer: 6, connect: 12 };
const WEBTRANSPORT_WAIT_MS = 1000;
const WEBTRANSPORT_REST_MS = 600_000;
const RECONNECT_MS = { first: 250, longest: 2000, giveUp: 30_000 };
const REFUSAL_MS = { first: 1000, longest: 30_000, forget: 120_000 };
const STALLED_LINKS = 8;

const CLOSED_HERE = "client_closed: the page closed the socket";
const BROKEN = "client_error: the connection to the proxy broke, and streams do not resume";
const UNREACHABLE = "unreachable: the proxy does not answer";
const OVERFULL = "queue_full: over 16 MiB are waiting to be sent";

const NativeWebSocket = WebSocket;
const now = () => performance.now();

// ---- What games see

/** Takes the place of one of Emscripten's WebSockets. */
class StandIn extends EventTarget {
  CONNECTING = 0;
  OPEN = 1;
  CLOSING = 2;
  CLOSED = 3;
  readyState = this.CONNECTING;
  protocol = "binary";
  extensions = "";
  binaryType = "arraybuffer";
  /** @type {Socket | Switchboard} */
  #socket;
  #mayBePortMessage;

  /** @param {Trunk} trunk @param {Settings} settings @param {string} url @param {string} host @param {number} port */
  constructor(trunk, settings, url, host, port) {
    super();
    this.url = url;
    const isTcp = settings.tcpPorts.some(([first, last]) => first <= port && port <= last);
    /** @type {Owner} */
    const owner = {
      opened: () => this.#open(),
      received: (data) => this.#emit(new MessageEvent("message", { data: data.buffer })),
      closed: (why) => this.#closed(why),
    };
    this.#mayBePortMessage = !isTcp;
    this.#socket = settings.prefixed && !isTcp
      ? new Switchboard(trunk, host, port, owner)
      : new Socket(trunk, host, port, isTcp ? "tcp" : "unknown", owner);
    // Emscripten holds datagrams back until it sees this, which would cost a round trip.
    if (!isTcp) queueMicrotask(owner.opened);
  }

  get bufferedAmount() {
    return this.#socket.queuedBytes;
  }

  /** @param {ArrayBuffer | ArrayBufferView | string} message */
  send(message) {
    if (this.readyState === this.CONNECTING) throw new DOMException("Still in CONNECTING state.", "InvalidStateError");
    const data = typeof message === "string" ? new TextEncoder().encode(message) : copyOf(message);
    const isPortMessage = this.#mayBePortMessage && data.length === 10 && PORT_MESSAGE.every((byte, at) => data[at] === byte);
    this.#mayBePortMessage = false;
    if (!isPortMessage && this.readyState === this.OPEN) this.#socket.send(data);
  }

  close() {
    if (this.readyState >= this.CLOSING) return;
    this.readyState = this.CLOSING;
    this.#socket.close();
  }

  #open() {
    if (this.readyState !== this.CONNECTING) return;
    this.readyState = this.OPEN;
    this.#emit(new Event("open"));
  }

  /** @param {string} why */
  #closed(why) {
    const wasClean = isOrderly(why);
    this.readyState = this.CLOSED;
    if (!wasClean) this.#emit(new Event("error"));
    this.#emit(new CloseEvent("close", { wasClean, code: wasClean ? 1000 : 1006, reason: why }));
  }

  /** @param {Event} event */
  #emit(event) {
    const handler = /** @type {EventListener | undefined} */ (Reflect.get(this, `on${event.type}`));
    if (handler) this.addEventListener(event.type, handler, { once: true });
    this.dispatchEvent(event);
  }
}

/** For `data-prefixed`: a socket for each address that a game puts before its datagrams. */
class Switchboard {
  /** @type {Map<string, Socket>} */
  #sockets = new Map();

  /** @param {Trunk} trunk @param {string} host @param {number} port @param {Owner} owner */
  constructor(trunk, host, port, owner) {
    this.trunk = trunk;
    this.host = host;
    this.port = port;
    this.owner = owner;
  }

  get queuedBytes() {
    return [...this.#sockets.values()].reduce((sum, socket) => sum + socket.queuedBytes, 0);
  }

  /** @param {Bytes} data */
  send(data) {
    if (data.length < PREFIX) return;
    const prefix = data.slice(0, PREFIX);
    (this.#sockets.get(prefix.join()) ?? this.#open(prefix)).send(data.subarray(PREFIX));
  }

  close() {
    this.#sockets.forEach((socket) => socket.close());
    queueMicrotask(() => this.owner.closed(CLOSED_HERE));
  }

  /** @param {Bytes} prefix */
  #open(prefix) {
    const [address, port] = [prefix.subarray(0, 4).join("."), viewOf(prefix).getUint16(4)];
    // Emscripten gives a name a made-up address, and puts the name back only in the URL.
    const isMadeUp = address.startsWith("172.29.") && port === this.port && /[a-z]/i.test(this.host);
    const socket = new Socket(this.trunk, isMadeUp ? this.host : address, port, "datagrams", {
      opened() {},
      received: (data) => this.owner.received(join(prefix, data)),
      closed: () => this.#sockets.delete(prefix.join()),
    });
    this.#sockets.set(prefix.join(), socket);
    return socket;
  }
}

/** @param {Trunk} trunk @param {Settings} settings */
function replaceWebSocket(trunk, settings) {
  self.WebSocket = NativeWebSocket.prototype.constructor = new Proxy(NativeWebSocket, {
    construct(target, args, newTarget) {
      const [url, protocols] = args;
      // Emscripten writes an IPv6 address without brackets.
      const to = String(protocols) === "binary" && /^wss?:\/\/\[?([^/[\]]+)\]?:(\d+)\/$/.exec(url);
      if (to && Number(to[2]) <= 0xffff) return new StandIn(trunk, settings, String(url), to[1], Number(to[2]));
      return Reflect.construct(target, args, newTarget);
    },
  });
}

/** @param {Trunk} trunk @returns {Tollbridge} */
function makeApi(trunk) {
  return {
    get transport() {
      return trunk.transport;
    },
    open(host, port) {
      if (typeof host !== "string" || !host || host.length > 255) throw new TypeError(`tollbridge: "${host}" is not a host`);
      if (!isPort(port)) throw new RangeError(`tollbridge: the port must be a number from 1 to 65535, not "${port}"`);
      const socket = new Socket(trunk, host.replace(/^\[(.*)\]$/, "$1"), port, "datagrams", {
        opened() {},
        received: (data) => handle.onmessage?.(data),
        closed: (why) => handle.onclose?.(labelOf(why), why.slice(labelOf(why).length + 2)),
      });
      /** @type {TollbridgeSocket} */
      const handle = { send: (data) => socket.send(copyOf(data)), close: () => socket.close(), onmessage: null, onclose: null };
      return handle;
    },
  };
}

// ---- Sockets

/** @typedef {{ opened(): void, received(data: Bytes): void, closed(why: string): void }} Owner */

/** One destination of the page's, and what waits to go there. It outlives connections. */
class Socket {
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
class Backlog {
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
class Refusals {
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

// ---- The trunk

/** Puts the sockets on whichever connection there is. */
class Trunk {
  backlog = new Backlog();
  /** The proxy has opened a UDP socket as one. */
  carriesDatagrams = false;
  #refusals = new Refusals();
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
      ready: () => {
        this.#opens = { left: SOCKETS, at: now() };
        this.#attendAll();
      },
      frame: (type, id, body) => this.#receive(type, id, body),
      lost: (isOrderly) => this.#lost(isOrderly),
      refused: (why) => {
        if (this.#sockets.size > 0) this.#refusals.note(settings.name, why);
        this.#sockets.forEach((socket) => this.#end(socket, why));
      },
    });
    this.proxy = settings.name;
  }

  get transport() {
    return this.#dialer.link?.transport ?? null;
  }

  /** Gives the socket's lane. @param {Socket} socket */
  add(socket) {
    let lane = 0;
    while (!socket.isTcp && this.#lanes.has(`${lane} ${socket.name}`)) lane++;
    this.#lanes.add(`${lane} ${socket.name}`);
    this.#sockets.add(socket);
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
        if (this.#dialer.isCongested) return this.#alarm.within(4);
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
    if (!this.#dialer.link) return this.#dialer.dial();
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
    this.#dialer.send(DATA, socket.id, data, socket.isOpened && socket.isLossy);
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
    } else if (type === CLOSE) {
      const why = new TextDecoder().decode(body);
      const mayBeTcp = !socket.isTcp && ["destination_denied", "special_address"].includes(labelOf(why));
      const hint = mayBeTcp ? `. If this is a TCP port, add data-tcp-ports="${socket.port}" to the script tag` : "";
      if (!isOrderly(why)) this.#refusals.note(socket.name, why, hint);
      this.#end(socket, why);
    }
  }

  /** @param {Socket} socket @param {boolean} isLossy */
  #opened(socket, isLossy) {
    [socket.isOpened, socket.isLossy, socket.early] = [true, isLossy, []];
    if (isLossy) socket.window = Infinity;
    this.carriesDatagrams ||= isLossy;
    this.attend(socket);
    this.backlog.refill(socket);
    guarded(() => socket.owner.opened());
  }

  /** Whether any socket wants another connection. @param {boolean} isOrderly The proxy has opened all that it ever will. */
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
    return this.#waiting.size > 0;
  }

  /** @param {Socket} socket @param {string} why */
  #shut(socket, why) {
    if (socket.id) this.#dialer.send(CLOSE, socket.id);
    this.#end(socket, why);
  }

  /** @param {Socket} socket @param {string} why */
  #end(socket, why) {
    socket.state = "closed";
    this.#unnumber(socket);
    this.backlog.take(socket);
    this.#sockets.delete(socket);
    this.#waiting.delete(socket);
    this.#lanes.delete(`${socket.lane} ${socket.name}`);
    queueMicrotask(() => socket.owner.closed(why));
  }

  /** @param {Socket} socket */
  #unnumber(socket) {
    this.#numbered.delete(socket.id);
    [socket.id, socket.isOpened, socket.early] = [0, false, []];
  }
}

/**
 * @typedef {object} DialerEvents
 * @property {() => void} ready There is a new connection, with no sockets on it.
 * @property {(type: number, id: number, body: Bytes) => void} frame
 * @property {(isOrderly: boolean) => boolean} lost Says whether another connection is wanted.
 * @property {(why: string) => void} refused
 */

/** Gets a connection to the proxy, notices when it dies, and gets another. */
class Dialer {
  /** The connection, once it is ready. @type {Link | undefined} */
  link;
  /** The connection, ready or not. @type {Link | undefined} */
  #attempt;
  /** Given up on but left open, as closing one would end the sessions that it may hold. @type {Link[]} */
  #stalled = [];
  /** From a break until the next `HELLO`. @type {{ since: number, tries: number } | undefined} */
  #outage;
  /** How long the proxy keeps a session for us, if we have one. @type {number | undefined} */
  #patience;
  #webTransportAfter = 0;
  #dialAfter = 0;
  #redial = new Alarm(() => this.dial());
  #silence = { ticks: 0, pingedAt: 0, hasSent: false };
  #tickedAt = 0;
  #ticker = new Alarm(() => this.#tick());

  /** @param {Settings} settings @param {DialerEvents} events */
  constructor(settings, events) {
    this.settings = settings;
    this.events = events;
    addEventListener("pagehide", () => this.#leave());
  }

  get isCongested() {
    return !this.link || this.link.backlog >= LINK_BACKLOG;
  }

  dial() {
    if (this.#attempt) return;
    if (now() < this.#dialAfter) return this.#redial.within(this.#dialAfter - now());
    const { webTransport, webSocketUrl } = this.settings;
    const offer = "WebTransport" in self && now() >= this.#webTransportAfter && webTransport;
    /** @type {LinkEvents} */
    const events = {
      ready: () => link === this.#attempt && this.#ready(link),
      frame: (frame) => link === this.#attempt && this.#receive(frame),
      // A link can fail while it is being made.
      ended: () => queueMicrotask(() => link === this.#attempt && this.#broke()),
    };
    const link = offer ? new WebTransportLink(offer, events) : new WebSocketLink(webSocketUrl, events);
    this.#attempt = link;
    this.#heard();
    this.#ticker.within(TICK_MS);
    if (offer) setTimeout(() => this.link || events.ended(), WEBTRANSPORT_WAIT_MS);
  }

  /** @param {number} type @param {number} id @param {Bytes} body */
  send(type, id, body = new Uint8Array(), mayBeLost = false) {
    this.link?.send(join(Uint8Array.of(type, id >> 8, id), body), mayBeLost);
    this.#silence.hasSent = true;
    // A hidden tab's timers are slowed, to as little as one a minute.
    if (now() - this.#tickedAt < 2 * TICK_MS) return;
    this.#tickedAt = now();
    queueMicrotask(() => this.#tick());
  }

  /** @param {Link} link */
  #ready(link) {
    this.link = link;
    this.#heard();
    this.events.ready();
  }

  /** @param {Bytes} frame */
  #receive(frame) {
    if (frame.length < HEADER) return;
    const [type, id, body] = [frame[0], (frame[1] << 8) | frame[2], frame.subarray(HEADER)];
    this.#heard();
    if (type === HELLO && body.length >= 5) this.#hello(body[0] === 1, viewOf(body).getUint32(1));
    else if (type === BYE) this.#bye(new TextDecoder().decode(body));
    else this.events.frame(type, id, body);
  }

  /** @param {boolean} isResumed @param {number} patience */
  #hello(isResumed, patience) {
    if (this.#patience !== undefined && !isResumed) {
      console.warn(`tollbridge: ${this.settings.name}: the session could not be resumed, so servers see a new source port`);
    }
    // A connection that breaks as soon as it is made is not made again at once.
    if (this.#outage) this.#dialAfter = now() + RECONNECT_MS.first;
    [this.#patience, this.#outage] = [patience, undefined];
    // By then the proxy has let go of the old connections' other sessions too.
    const stalled = this.#stalled.splice(0);
    setTimeout(() => stalled.forEach((link) => link.close()), RECONNECT_MS.longest);
  }

  /** @param {string} why */
  #bye(why) {
    // An attempt that was given up on has got through after all.
    if (labelOf(why) === "superseded") return this.#broke();
    this.#hangUp();
    if (labelOf(why) !== "client_closed") this.events.refused(why);
    else if (this.events.lost(true)) this.dial();
  }

  #heard() {
    this.#silence.ticks = this.#silence.pingedAt = 0;
    this.#silence.hasSent = false;
  }

  #tick() {
    if (!this.#attempt) return;
    this.#tickedAt = now();
    this.#ticker.within(TICK_MS);
    const [ticks, { pingedAt, hasSent }] = [++this.#silence.ticks, this.#silence];
    if (!this.link) {
      if (ticks > TICKS.connect) this.#broke();
    } else if (pingedAt) {
      if (ticks >= pingedAt + TICKS.answer) this.#broke();
    } else if (ticks > (hasSent ? TICKS.pingIfSending : TICKS.pingIfIdle)) {
      this.#silence.pingedAt = ticks;
      this.send(PING, 0);
    }
  }

  #broke() {
    const [link, wasReady] = [/** @type {Link} */ (this.#attempt), Boolean(this.link)];
    this.link = this.#attempt = undefined;
    if (link.abandon() && this.#stalled.push(link) > STALLED_LINKS) this.#stalled.pop()?.close();
    const isWanted = this.events.lost(false);
    // One that opens and then carries nothing is no better than one that does not open.
    if (link.transport === "webtransport" && (!wasReady || this.#outage || this.#patience === undefined)) {
      this.#webTransportAfter = now() + WEBTRANSPORT_REST_MS;
      return isWanted ? this.dial() : undefined;
    }
    const outage = (this.#outage ??= { since: now(), tries: 0 });
    if (this.#patience === undefined || now() - outage.since > Math.max(this.#patience, RECONNECT_MS.giveUp)) {
      this.#hangUp();
      return this.events.refused(UNREACHABLE);
    }
    if (outage.tries++ > 0) {
      const wait = Math.min(RECONNECT_MS.first * 2 ** (outage.tries - 2), RECONNECT_MS.longest);
      this.#dialAfter = now() + wait * (0.5 + Math.random() / 2);
    }
    if (isWanted) this.dial();
    else this.#outage = undefined;
  }

  /** If the page comes back from the browser's cache, its next datagram dials again. */
  #leave() {
    this.send(BYE, 0);
    this.#hangUp();
    this.events.lost(false);
  }

  #hangUp() {
    [this.#attempt, ...this.#stalled.splice(0)].forEach((link) => link?.close());
    this.link = this.#attempt = this.#outage = this.#patience = undefined;
  }
}

// ---- Links

/** @typedef {WebSocketLink | WebTransportLink} Link */
/** @typedef {{ ready(): void, frame(frame: Bytes): void, ended(): void }} LinkEvents */

class WebSocketLink {
  /** @readonly */
  transport = "websocket";
  /** @type {WebSocket | undefined} */
  #socket;

  /** @param {string} url @param {LinkEvents} events */
  constructor(url, events) {
    try {
      this.#socket = Object.assign(new NativeWebSocket(url), { binaryType: "arraybuffer", onopen: events.ready, onclose: events.ended });
      this.#socket.onmessage = ({ data }) => data instanceof ArrayBuffer && events.frame(new Uint8Array(data));
    } catch {
      events.ended();
    }
  }

  get backlog() {
    return this.#socket?.bufferedAmount ?? 0;
  }

  /** @param {Bytes} frame */
  send(frame) {
    if (this.#socket?.readyState === NativeWebSocket.OPEN) this.#socket.send(frame);
  }

  /** Whether it has to be left open. One that is not open yet ends without a goodbye, and would hold up the next. */
  abandon() {
    if (this.#socket?.readyState === NativeWebSocket.OPEN) return true;
    this.close();
    return false;
  }

  close() {
    this.#socket?.close();
  }
}

class WebTransportLink {
  /** @readonly */
  transport = "webtransport";
  backlog = 0;
  #isAbandoned = false;
  /** @type {WebTransport | undefined} */
  #session;
  /** @type {{ session: WebTransport, stream: WritableStreamDefaultWriter, datagrams: WritableStreamDefaultWriter } | undefined} */
  #out;

  /** @param {NonNullable<Settings["webTransport"]>} offer @param {LinkEvents} events */
  constructor(offer, events) {
    this.#run(offer, events).catch(ignore).then(events.ended);
  }

  /** @param {Bytes} frame @param {boolean} mayBeLost */
  send(frame, mayBeLost) {
    this.backlog += frame.length;
    this.#write(frame, mayBeLost).catch(ignore).then(() => (this.backlog -= frame.length));
  }

  /** Whether it has to be left open. */
  abandon() {
    return (this.#isAbandoned = true);
  }

  close() {
    this.#isAbandoned = true;
    this.#session?.close();
  }

  /** @param {NonNullable<Settings["webTransport"]>} offer @param {LinkEvents} events */
  async #run({ url, hashes }, events) {
    const serverCertificateHashes = hashes.map((value) => ({ algorithm: "sha-256", value }));
    const session = (this.#session = new WebTransport(url, hashes.length > 0 ? { serverCertificateHashes } : {}));
    session.closed.catch(ignore);
    await session.ready;
    if (this.#isAbandoned) return;
    const stream = await session.createBidirectionalStream();
    // The standard has renamed these. By default, a page that is busy for a frame loses what came meanwhile.
    const datagrams = Object.assign(session.datagrams, { incomingHighWaterMark: SOCKETS, incomingMaxBufferedDatagrams: SOCKETS });
    const writable = Reflect.get(datagrams, "createWritable")?.call(datagrams) ?? datagrams.writable;
    this.#out = { session, stream: stream.writable.getWriter(), datagrams: writable.getWriter() };
    events.ready();

    each(datagrams.readable, events.frame).catch(ignore);
    each(session.incomingUnidirectionalStreams, (alone) => {
      let frame = new Uint8Array();
      each(alone, (chunk) => (frame = join(frame, chunk))).then(() => events.frame(frame), ignore);
    }).catch(ignore);
    let rest = new Uint8Array();
    await each(stream.readable, (chunk) => {
      rest = join(rest, chunk);
      for (let end; rest.length >= 4 && rest.length >= (end = 4 + viewOf(rest).getUint32(0)); rest = rest.subarray(end)) {
        events.frame(rest.subarray(4, end));
      }
    });
  }

  /** @param {Bytes} frame @param {boolean} mayBeLost */
  async #write(frame, mayBeLost) {
    if (!this.#out) return;
    const { session, stream, datagrams } = this.#out;
    if (!mayBeLost) {
      const length = new Uint8Array(4);
      viewOf(length).setUint32(0, frame.length);
      await stream.write(join(length, frame));
    } else if (frame.length <= session.datagrams.maxDatagramSize) {
      await datagrams.write(frame);
    } else {
      const alone = (await session.createUnidirectionalStream()).getWriter();
      const written = alone.write(frame);
      // This ends only with the acknowledgement, and what is in flight is no backlog.
      alone.close().catch(ignore);
      await written;
    }
  }
}

// ---- The tag

/** @typedef {ReturnType<typeof readTag>} Settings */

/** @param {HTMLScriptElement} tag */
function readTag(tag) {
  const source = new URL(tag.src);
  const key = Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
  const own = source.search.slice(1).split("&").filter((pair) => pair && !/^(tollbridge|resume)(=|$)/.test(pair));
  const query = [...own, "tollbridge=1", `resume=${key}`].join("&");
  const name = `${source.protocol.replace("http", "ws")}//${source.host}${source.pathname.replace(/[^/]*$/, "")}`;
  const offer = /** @type {WebTransportOffer | null} */ (SERVED.webTransport);

  const { tcpPorts = "", prefixed } = tag.dataset;
  if (prefixed && prefixed !== "true" && prefixed !== "false") {
    console.error(`tollbridge: data-prefixed takes no value, but has "${prefixed}"`);
  }
  for (const attribute of tag.getAttributeNames()) {
    // Other tools put their own `data-` attributes on script tags, so only near misses are ours.
    if (/tcp|udp|prefix|\bports?\b/.test(attribute) && !["data-tcp-ports", "data-prefixed"].includes(attribute)) {
      console.error(`tollbridge: ${attribute} is not an attribute. There are data-tcp-ports and data-prefixed`);
    }
  }
  return {
    /** The proxy's URL without the query, which may hold secrets. */
    name,
    webSocketUrl: `${name}?${query}`,
    webTransport: offer && {
      url: `https://${source.hostname}:${offer.port}${offer.path}?${query}`,
      hashes: offer.hashes.map((hex) => Uint8Array.from(hex.match(/../g) ?? [], (pair) => parseInt(pair, 16))),
    },
    tcpPorts: readPorts(tcpPorts),
    prefixed: prefixed !== undefined && prefixed !== "false",
  };
}

/** Each range's first and last port. @param {string} list */
function readPorts(list) {
  return list.replace(/\s*-\s*/g, "-").split(/[\s,]+/).filter(Boolean).flatMap((item) => {
    const [, first, last = first] = /^(\d+)(?:-(\d+))?$/.exec(item) ?? [];
    const range = [Number(first), Number(last)];
    if (range.every(isPort) && range[0] <= range[1]) return [range];
    console.error(`tollbridge: data-tcp-ports has "${item}", which is not a port or a range such as 28900-28902`);
    return [];
  });
}

// ---- Small things

/** A timer that keeps the earliest of the times that it is given. */
class Alarm {
  #due = Infinity;
  #timer = 0;

  /** @param {() => void} ring */
  constructor(ring) {
    this.ring = ring;
  }

  /** @param {number} ms */
  within(ms) {
    if (now() + ms >= this.#due) return;
    this.#due = now() + ms;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.#due = Infinity;
      this.ring();
    }, ms);
  }
}

/** @param {ReadableStream} stream @param {(item: any) => void} take */
async function each(stream, take) {
  const reader = stream.getReader();
  for (let next; !(next = await reader.read()).done; ) take(next.value);
}

/** A game's exception must not take the other sockets with it. @param {() => void} call */
function guarded(call) {
  try {
    call();
  } catch (error) {
    reportError(error);
  }
}

/** @param {ArrayBuffer | ArrayBufferView} data @returns {Bytes} */
function copyOf(data) {
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength).slice();
  if (data?.byteLength === undefined) throw new TypeError("tollbridge: only an ArrayBuffer or a view of one can be sent");
  return new Uint8Array(data).slice();
}

/** @param {Bytes} head @param {Bytes} tail */
function join(head, tail) {
  const whole = new Uint8Array(head.length + tail.length);
  whole.set(head);
  whole.set(tail, head.length);
  return whole;
}

const viewOf = (/** @type {Bytes} */ bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
const isPort = (/** @type {number} */ port) => Number.isInteger(port) && port >= 1 && port <= 0xffff;
const labelOf = (/** @type {string} */ why) => why.split(": ", 1)[0];
const isOrderly = (/** @type {string} */ why) => ["client_closed", "server_closed"].includes(labelOf(why));
const ignore = () => {};

// An element with this id would be inherited, not the window's own.
if (Object.hasOwn(self, "tollbridge")) return;
const tag = self.document?.currentScript;
if (!tag || !("src" in tag) || !/^https?:/.test(tag.src)) {
  console.error('tollbridge: load this file from the proxy with <script src="...">, not as a module or in a worker');
  return;
}
const settings = readTag(tag);
const trunk = new Trunk(settings);
replaceWebSocket(trunk, settings);
self.tollbridge = Object.freeze(makeApi(trunk));
})();
