// Frame types, limits and small helpers that several modules share.

/** @typedef {Uint8Array<ArrayBuffer>} Bytes */

export const [DATA, OPEN, OPENED, CLOSE, CREDIT, HELLO, BYE, PING] = [0, 1, 2, 3, 4, 5, 6, 7];
export const [ERROR, BAN, OFFER, ATTACH, SELECT, FRAGMENT] = [8, 9, 10, 11, 12, 13];
export const [JOIN, ROOM, PORTS, CONNECT, ACCEPT, SDP] = [14, 15, 16, 17, 18, 19];
export const HEADER = 3;
export const OVERHEAD = 128;
export const MAX_SOCKETS = 4096;
export const MAX_DATAGRAM = 65507;
export const CLOSED_HERE = "client_closed: the page closed the socket";

export const NativeWebSocket = WebSocket;
export const now = () => performance.now();

/** A timer that keeps the earliest of the times that it is given. */
export class Timer {
  #due = Infinity;
  #timer = 0;

  /** @param {() => void} callback */
  constructor(callback) {
    this.callback = callback;
  }

  /** @param {number} ms */
  within(ms) {
    if (now() + ms >= this.#due) return;
    this.#due = now() + ms;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.#due = Infinity;
      this.callback();
    }, ms);
  }
}

/** Calls a game's handler, and reports an exception so that other sockets are not affected. @param {() => void} call */
export function guarded(call) {
  try {
    call();
  } catch (error) {
    reportError(error);
  }
}

/** @param {ArrayBuffer | ArrayBufferView} data @returns {Bytes} */
export function copyOf(data) {
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength).slice();
  if (data?.byteLength === undefined) throw new TypeError("tollbridge: only an ArrayBuffer or a view of one can be sent");
  return new Uint8Array(data).slice();
}

/** @param {Bytes} head @param {Bytes} tail */
export function join(head, tail) {
  const whole = new Uint8Array(head.length + tail.length);
  whole.set(head);
  whole.set(tail, head.length);
  return whole;
}

/** @param {number} type @param {number} id @param {Bytes} body */
export const frameOf = (type, id = 0, body = new Uint8Array()) => join(Uint8Array.of(type, id >> 8, id), body);

/** A 32-bit number, and text after it. @param {number} serial */
export function serialAndText(serial, text = "") {
  return join(Uint8Array.of(serial >> 24, serial >> 16, serial >> 8, serial), new TextEncoder().encode(text));
}

/** 128 random bits. */
export const randomHex = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
export const textOf = (/** @type {Bytes} */ bytes) => new TextDecoder().decode(bytes);
export const viewOf = (/** @type {Bytes} */ bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
export const isPort = (/** @type {number} */ port) => Number.isInteger(port) && port >= 1 && port <= 0xffff;
export const labelOf = (/** @type {string} */ why) => why.split(": ", 1)[0];
export const explanationOf = (/** @type {string} */ why) => why.slice(labelOf(why).length + 2);
export const isOrderly = (/** @type {string} */ why) => ["client_closed", "server_closed"].includes(labelOf(why));
export const ignore = () => {};
