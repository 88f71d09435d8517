// Opens a datagram path on the best transport that works. Each gets a head start on the next, and the first to open wins.

import { SDP, textOf } from "./common.js";
import { WebRtcLink, WebTransportLink } from "./links.js";
/** @import { Bytes } from "./common.js" */
/** @import { LinkEvents, WebTransportAddress } from "./links.js" */

const RACE_TICKS = { headStart: 3, giveUp: 24 };

/** @typedef {"webtransport" | "webrtc"} PathKind */
/** @typedef {WebTransportLink | WebRtcLink} PathLink */
/** @typedef {{ token: string, webTransport?: WebTransportAddress, webRtc?: { port: number } }} Offer */

/**
 * @typedef {object} RaceEvents
 * @property {(type: number, id: number, body: Bytes) => void} send Sends a frame on the WebSocket.
 * @property {(kind: PathKind, link: PathLink) => void} won
 * @property {(link: PathLink, frame: Bytes) => void} frame
 * @property {(link: PathLink, cause: string) => void} ended The winner has closed.
 * @property {(causes: Map<PathKind, string>) => void} lost
 */

/** Numbers the page's WebRTC offers, so that a late answer is not taken for that of the latest. */
let lastOffer = 0;

/** Why the browser cannot use a transport, if it cannot. @param {PathKind} kind */
export function whyMissing(kind) {
  if ((kind === "webrtc" ? "RTCPeerConnection" : "WebTransport") in self) return undefined;
  return kind === "webrtc" || isSecureContext ? "this browser does not have it" : "the page is not on HTTPS";
}

export class Race {
  /** @type {Map<PathKind, { link: PathLink, ticks: number }>} */
  #running = new Map();
  /** @type {Map<PathKind, string>} */
  #causes = new Map();
  /** @type {((answer: { sdp?: string, error?: string }) => void) | undefined} */
  #onAnswer;
  #waiting;
  #host;
  #offer;
  #events;

  /** @param {PathKind[]} kinds The best first. @param {string} host @param {Offer} offer @param {RaceEvents} events */
  constructor(kinds, host, offer, events) {
    this.#waiting = [...kinds];
    this.#host = host;
    this.#offer = offer;
    this.#events = events;
    this.#startNext();
  }

  tick() {
    for (const [kind, attempt] of [...this.#running]) {
      if (++attempt.ticks === RACE_TICKS.headStart) this.#startNext();
      if (attempt.ticks === RACE_TICKS.giveUp) this.#fail(kind, "it does not answer");
    }
  }

  /** Takes an `SDP` frame. @param {number} number @param {Bytes} body */
  answered(number, body) {
    if (number === lastOffer) this.#onAnswer?.(JSON.parse(textOf(body)));
  }

  /** Closes every link but a winner. */
  stop() {
    this.#running.forEach(({ link }) => link.close());
    [this.#running, this.#waiting] = [new Map(), []];
  }

  #startNext() {
    const kind = this.#waiting.shift();
    if (!kind) return;
    const isRunning = () => this.#running.get(kind)?.link === link;
    /** @type {LinkEvents} */
    const events = {
      ready: () => {
        if (!isRunning()) return;
        this.#running.delete(kind);
        this.stop();
        this.#events.won(kind, link);
      },
      frame: (frame) => this.#events.frame(link, frame),
      ended: (cause) => (isRunning() ? this.#fail(kind, cause) : this.#events.ended(link, cause)),
    };
    const address = kind === "webtransport" && this.#offer.webTransport;
    /** @type {PathLink} */
    const link = address ? new WebTransportLink(this.#host, address, events) : new WebRtcLink((sdp) => this.#signal(sdp), events);
    this.#running.set(kind, { link, ticks: 0 });
  }

  /** @param {string} offer @returns {Promise<string>} */
  #signal(offer) {
    return new Promise((resolve, reject) => {
      if (!this.#running.has("webrtc")) return;
      this.#onAnswer = ({ sdp, error }) => (sdp ? resolve(sdp) : reject(new Error(`the proxy refused it: ${error}`)));
      lastOffer = (lastOffer + 1) & 0xffff;
      this.#events.send(SDP, lastOffer, new TextEncoder().encode(JSON.stringify({ sdp: offer, host: this.#host })));
    });
  }

  /** @param {PathKind} kind @param {string} cause */
  #fail(kind, cause) {
    this.#running.get(kind)?.link.close();
    this.#running.delete(kind);
    this.#causes.set(kind, cause);
    this.#startNext();
    if (this.#running.size === 0) this.#events.lost(this.#causes);
  }
}
