// Replacements for the WebSockets that Emscripten's socket layer makes.

import { CLOSED_HERE, NativeWebSocket, copyOf, isOrderly, join, viewOf } from "./common.js";
import { Socket } from "./sockets.js";
/** @import { Bytes } from "./common.js" */
/** @import { Emscripten, Peer } from "./emscripten.js" */
/** @import { SocketEvents } from "./sockets.js" */
/** @import { Settings } from "./tag.js" */
/** @import { Mux } from "./mux.js" */

const PREFIX = 6;
const PORT_MESSAGE = [0xff, 0xff, 0xff, 0xff, 0x70, 0x6f, 0x72, 0x74];

/** Takes the place of one of Emscripten's WebSockets. */
class WebSocketShim extends EventTarget {
  CONNECTING = 0;
  OPEN = 1;
  CLOSING = 2;
  CLOSED = 3;
  readyState = this.CONNECTING;
  protocol = "binary";
  extensions = "";
  binaryType = "arraybuffer";
  /** @type {Socket | PrefixedSockets} */
  #socket;
  #mayBePortMessage;

  /** @param {Mux} mux @param {Settings} settings @param {string} url @param {string} host @param {number} port @param {Peer} [peer] */
  constructor(mux, settings, url, host, port, peer) {
    super();
    this.url = url;
    const isListed = settings.tcpPorts?.some(([first, last]) => first <= port && port <= last);
    const isTcp = isListed ?? peer?.isTcp ?? false;
    /** @type {SocketEvents} */
    const events = {
      opened: () => this.#open(),
      received: (data) => this.#emit(new MessageEvent("message", { data: data.buffer })),
      closed: (why) => this.#closed(why),
      hint: hintFor(host, port, isTcp, peer),
    };
    this.#mayBePortMessage = !isTcp;
    this.#socket = settings.prefixed && !isTcp
      ? new PrefixedSockets(mux, host, port, events)
      : new Socket(mux, host, port, isTcp ? "tcp" : peer?.isTcp === false ? "datagrams" : "unknown", events);
    // Emscripten holds datagrams back until it sees this, which would cost a round trip.
    if (!isTcp) queueMicrotask(events.opened);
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

/**
 * Why a socket may have been given a destination that the game did not mean.
 * @param {string} host @param {number} port @param {boolean} isTcp @param {Peer} [peer]
 */
function hintFor(host, port, isTcp, peer) {
  if (peer && (peer.host !== host || peer.port !== port)) {
    return `. The game asked for ${peer.host}:${peer.port}, so remove Module.websocket.url, which has replaced that`;
  }
  return !isTcp && peer?.isTcp !== false ? `. If this is a TCP port, add data-tcp-ports="${port}" to the script tag` : "";
}

/** For `data-prefixed`: a socket for each address that a game puts before its datagrams. */
class PrefixedSockets {
  /** @type {Map<string, Socket>} */
  #sockets = new Map();

  /** @param {Mux} mux @param {string} host @param {number} port @param {SocketEvents} events */
  constructor(mux, host, port, events) {
    this.mux = mux;
    this.host = host;
    this.port = port;
    this.events = events;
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
    queueMicrotask(() => this.events.closed(CLOSED_HERE));
  }

  /** @param {Bytes} prefix */
  #open(prefix) {
    const [address, port] = [prefix.subarray(0, 4).join("."), viewOf(prefix).getUint16(4)];
    // Emscripten gives a name a made-up address, and puts the name back only in the URL.
    const isMadeUp = address.startsWith("172.29.") && port === this.port && /[a-z]/i.test(this.host);
    const socket = new Socket(this.mux, isMadeUp ? this.host : address, port, "datagrams", {
      opened() {},
      received: (data) => this.events.received(join(prefix, data)),
      closed: () => this.#sockets.delete(prefix.join()),
    });
    this.#sockets.set(prefix.join(), socket);
    return socket;
  }
}

/** @param {Mux} mux @param {Settings} settings @param {Emscripten} emscripten */
export function replaceWebSocket(mux, settings, emscripten) {
  self.WebSocket = NativeWebSocket.prototype.constructor = new Proxy(NativeWebSocket, {
    construct(target, args, newTarget) {
      const [url, protocols] = args;
      const [isBinary, { peer }] = [String(protocols) === "binary", emscripten];
      // Emscripten writes an IPv6 address without brackets.
      const to = isBinary && /^wss?:\/\/\[?([^/[\]]+)\]?:(\d+)\/$/.exec(url);
      if (to && Number(to[2]) <= 0xffff) {
        const hidden = settings.invitation ? "hiddenLayer" : "hiddenKind";
        if (!peer && (!settings.tcpPorts || settings.invitation)) emscripten.advise(emscripten.hasSeenModule ? hidden : "loadedFirst");
        return new WebSocketShim(mux, settings, String(url), to[1], Number(to[2]), peer);
      }
      if (peer || (isBinary && emscripten.hasSeenModule && !emscripten.hasSeenSockets)) emscripten.advise("ownUrl");
      return Reflect.construct(target, args, newTarget);
    },
  });
}
