// Wraps WebSocket and WebTransport in one interface that sends and receives frames.

import { MAX_SOCKETS, NativeWebSocket, ignore } from "./common.js";
/** @import { Bytes } from "./common.js" */

/** @typedef {{ ready(): void, frame(frame: Bytes): void, ended(cause: string): void }} LinkEvents */
/** @typedef {{ port: number, path: string, hashes: string[] }} WebTransportAddress */

/** What fits in the smallest packet that QUIC allows. Safari claims room for 65,535 bytes, which it cannot send. */
const MAX_QUIC_DATAGRAM = 1150;

export class WebSocketLink {
  /** @type {WebSocket | undefined} */
  #socket;

  /** @param {string} url @param {LinkEvents} events */
  constructor(url, events) {
    try {
      this.#socket = Object.assign(new NativeWebSocket(url), { binaryType: "arraybuffer", onopen: events.ready });
      this.#socket.onmessage = ({ data }) => data instanceof ArrayBuffer && events.frame(new Uint8Array(data));
      this.#socket.onclose = ({ code }) => events.ended(String(code));
    } catch (error) {
      queueMicrotask(() => events.ended(String(error)));
    }
  }

  get backlog() {
    return this.#socket?.bufferedAmount ?? 0;
  }

  /** @param {Bytes} frame */
  send(frame) {
    if (this.#socket?.readyState === NativeWebSocket.OPEN) this.#socket.send(frame);
  }

  close() {
    this.#socket?.close();
  }
}

/** Uses only datagrams, because WebKit never renews its credit for streams, and older Firefox stalls on incoming ones. */
export class WebTransportLink {
  backlog = 0;
  /** @type {WebTransport | undefined} */
  #session;
  /** @type {WritableStreamDefaultWriter | undefined} */
  #writer;

  /** @param {string} host @param {WebTransportAddress} address @param {LinkEvents} events */
  constructor(host, address, events) {
    this.#run(host, address, events).then(
      () => events.ended("the proxy closed it"),
      (error) => events.ended(String(error?.message ?? error).replace(/\.$/, "")),
    );
  }

  get datagramSize() {
    return Math.min(this.#session?.datagrams.maxDatagramSize || Infinity, MAX_QUIC_DATAGRAM);
  }

  /** @param {Bytes} datagram */
  send(datagram) {
    if (!this.#writer) return;
    this.backlog += datagram.length;
    this.#writer.write(datagram).catch(ignore).then(() => (this.backlog -= datagram.length));
  }

  close() {
    this.#session?.close();
  }

  /** @param {string} host @param {WebTransportAddress} address @param {LinkEvents} events */
  async #run(host, { port, path, hashes }, events) {
    const serverCertificateHashes = hashes.map((hex) => ({
      algorithm: "sha-256",
      value: Uint8Array.from(hex.match(/../g) ?? [], (pair) => parseInt(pair, 16)),
    }));
    // Without `requireUnreliable`, a browser may fall back to HTTP/2, which is no better than the WebSocket.
    const options = { requireUnreliable: true, ...(hashes.length > 0 && { serverCertificateHashes }) };
    const session = (this.#session = new WebTransport(`https://${host}:${port}${path}?tollbridge=2`, options));
    session.closed.catch(ignore);
    await session.ready;
    // By default, a page that is busy for a frame loses what came meanwhile. The standard has renamed these.
    const datagrams = Object.assign(session.datagrams, {
      incomingHighWaterMark: MAX_SOCKETS,
      incomingMaxBufferedDatagrams: MAX_SOCKETS,
      outgoingHighWaterMark: 128,
      outgoingMaxBufferedDatagrams: 128,
    });
    this.#writer = (Reflect.get(datagrams, "createWritable")?.call(datagrams) ?? datagrams.writable).getWriter();
    events.ready();

    const reader = datagrams.readable.getReader();
    const read = async () => {
      for (let next; !(next = await reader.read()).done; ) events.frame(next.value);
    };
    read().catch(ignore);
    const { reason } = await session.closed;
    if (reason) throw new Error(`the proxy closed it: ${reason}`);
  }
}
