// Wraps WebSocket, WebTransport and WebRTC in one interface that sends and receives frames.

import { MAX_SOCKETS, NativeWebSocket, ignore } from "./common.js";
/** @import { Bytes } from "./common.js" */

/** @typedef {{ ready(): void, frame(frame: Bytes): void, ended(cause: string): void }} LinkEvents */
/** @typedef {{ port: number, path: string, hashes: string[] }} WebTransportAddress */

/** What fits in one packet of QUIC or SCTP on any path. Safari claims room for 65,535 bytes in QUIC, which it cannot send. */
const MAX_UNSPLIT = 1150;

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
    return Math.min(this.#session?.datagrams.maxDatagramSize || Infinity, MAX_UNSPLIT);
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
      // By default, Chromium drops the end of a burst that waits longer than a round trip to be sent.
      outgoingMaxAge: 500,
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

/** One data channel that neither orders nor resends. Both ends agree on its id, which saves a round trip. */
export class WebRtcLink {
  datagramSize = MAX_UNSPLIT;
  /** @type {RTCPeerConnection | undefined} */
  #connection;
  /** @type {RTCDataChannel | undefined} */
  #channel;

  /** @param {(offer: string) => Promise<string>} signal Gives the proxy's answer. @param {LinkEvents} events */
  constructor(signal, events) {
    this.#open(signal, events).catch((error) => events.ended(String(error?.message ?? error).replace(/\.$/, "")));
  }

  get backlog() {
    return this.#channel?.bufferedAmount ?? 0;
  }

  /** @param {Bytes} datagram */
  send(datagram) {
    if (this.#channel?.readyState === "open") this.#channel.send(datagram);
  }

  close() {
    this.#connection?.close();
  }

  /** @param {(offer: string) => Promise<string>} signal @param {LinkEvents} events */
  async #open(signal, events) {
    const connection = (this.#connection = new RTCPeerConnection());
    connection.onconnectionstatechange = () => connection.connectionState === "failed" && events.ended("it does not answer");
    const channel = (this.#channel = connection.createDataChannel("", { negotiated: true, id: 0, ordered: false, maxRetransmits: 0 }));
    Object.assign(channel, { binaryType: "arraybuffer", onopen: events.ready, onclose: () => events.ended("the proxy closed it") });
    channel.onmessage = ({ data }) => data instanceof ArrayBuffer && events.frame(new Uint8Array(data));
    // The proxy needs no candidates, so the offer does not wait for any, and shows none of the player's addresses.
    const offer = await connection.createOffer();
    const [sdp] = await Promise.all([signal(offer.sdp ?? ""), connection.setLocalDescription(offer)]);
    await connection.setRemoteDescription({ type: "answer", sdp });
  }
}
