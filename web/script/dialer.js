// The connection to the proxy, through all its breaks.

import { Alarm, BYE, HELLO, PING, join, labelOf, now, viewOf } from "./common.js";
import { WebSocketLink, WebTransportLink } from "./links.js";
/** @import { Bytes } from "./common.js" */
/** @import { Link, LinkEvents } from "./links.js" */
/** @import { Settings } from "./tag.js" */

const HEADER = 3;
/** With so many bytes in the browser's hands, the rest wait here, where they can be dropped. */
const LINK_BACKLOG = 64 << 10;

// Silence is counted in ticks, so that a page that was frozen or busy does not blame the network.
const TICK_MS = 500;
const TICKS = { pingIfSending: 2, pingIfIdle: 10, answer: 6, connect: 12 };
const WEBTRANSPORT_WAIT_MS = 1000;
const WEBTRANSPORT_REST_MS = 600_000;
const RECONNECT_MS = { first: 250, longest: 2000, giveUp: 30_000 };
const STALLED_LINKS = 8;
const UNREACHABLE = "unreachable: the proxy does not answer";

/**
 * @typedef {object} DialerEvents
 * @property {() => void} ready There is a new connection, with no sockets on it.
 * @property {(type: number, id: number, body: Bytes) => void} frame
 * @property {(isOrderly: boolean) => boolean} lost Says whether another connection is wanted.
 * @property {(why: string) => void} refused
 */

/** Gets a connection to the proxy, notices when it dies, and gets another. */
export class Dialer {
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
