// The two kinds of connection that the trunk runs on.

import { NativeWebSocket, SOCKETS, each, ignore, join, viewOf } from "./common.js";
/** @import { Bytes } from "./common.js" */
/** @import { Settings } from "./tag.js" */

/** @typedef {WebSocketLink | WebTransportLink} Link */
/** @typedef {{ ready(): void, frame(frame: Bytes): void, ended(): void }} LinkEvents */

export class WebSocketLink {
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

export class WebTransportLink {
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
