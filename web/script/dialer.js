// Keeps a connection to the proxy, and reconnects when it breaks.

import { BAN, BYE, CLOSE, DATA, FRAGMENT, HEADER, HELLO, OFFER, PING, SDP, SELECT, Timer, frameOf, labelOf, now, randomHex, serialAndText, textOf, viewOf } from "./common.js";
import { Fragments } from "./fragments.js";
import { WebSocketLink } from "./links.js";
import { DatagramPath } from "./path.js";
import { UnloadWatcher } from "./unload.js";
import { TICK_MS, Watchdog } from "./watchdog.js";
/** @import { Bytes } from "./common.js" */
/** @import { Settings } from "./tag.js" */

/** Once the browser has buffered this many bytes, the rest wait in the script's queues, where they can be dropped. */
const LINK_BACKLOG = 64 << 10;
/** While datagrams flow on the path, a slow WebSocket is no reason to interrupt them. */
const TICKS = { ping: 2, answer: 6, answerBesidePath: 20, connect: 12 };
const RECONNECT_MS = { first: 250, longest: 2000, giveUp: 30_000 };
/** How long a `CLOSE` or a `BYE` waits, so that it does not overtake the last datagrams on the path. */
const PATH_SKEW_MS = 50;
const REPLACED_LINKS = 8;
const UNREACHABLE = "unreachable: the proxy does not answer";

/**
 * @typedef {object} DialerEvents
 * @property {() => boolean} isWanted Whether any socket needs a connection.
 * @property {() => void} ready Frames can be sent.
 * @property {(type: number, id: number, body: Bytes) => void} frame
 * @property {(isOrderly: boolean) => void} lost The connection is gone, and the next has no sockets on it.
 * @property {(why: string, ban?: TollbridgeBan) => void} refused
 */

/** Opens a WebSocket to the proxy, detects when it fails, and opens another. */
export class Dialer {
  /** The resume key. Whoever has it can take the page's sessions, so it goes in a frame and never in a URL. */
  #key = randomHex();
  #serial = 0;
  /** The connection that has the sockets. @type {WebSocketLink | undefined} */
  #link;
  /** Whether the link has stopped answering. It is kept until another has opened, as it may recover. */
  #isSilent = false;
  /** A connection that is being opened. It takes over no session until it sends `HELLO`. @type {{ link: WebSocketLink, ticks: number } | undefined} */
  #attempt;
  /** Old connections. They stay open for now, as closing one would end any sessions still on it. @type {WebSocketLink[]} */
  #replaced = [];
  /** Set from a break until the next `HELLO`. @type {{ since: number, tries: number } | undefined} */
  #outage;
  /** How long the proxy keeps a session for us, if we have one. @type {number | undefined} */
  #resumeTimeout;
  /** @type {TollbridgeBan | undefined} */
  #ban;
  #path;
  #wantsPath = false;
  #unload = new UnloadWatcher({ left: () => this.#leave(), stayed: () => this.dial() });
  #dialAfter = 0;
  #redial = new Timer(() => this.dial());
  #fragments = new Fragments();
  #watchdog = new Watchdog(TICKS.ping);
  #tickedAt = 0;
  #ticker = new Timer(() => this.#tick());

  /** @param {Settings} settings @param {DialerEvents} events */
  constructor(settings, events) {
    this.settings = settings;
    this.events = events;
    this.#path = new DatagramPath(settings, {
      frame: (frame) => this.#receive(frame),
      send: (type, id, body) => this.send(type, id, body),
      selected: (serial) => {
        this.send(SELECT, 0, serialAndText(serial));
        events.ready();
      },
    });
  }

  get transport() {
    if (this.#path.isSelected) return this.#path.kind;
    return this.#link && !this.#isSilent ? "websocket" : null;
  }

  get transports() {
    return this.#path.transports;
  }

  set transports(transports) {
    this.#path.choose(transports);
    if (this.#wantsPath) this.#path.dial();
  }

  /** @param {boolean} forDatagrams */
  isCongested(forDatagrams) {
    const link = forDatagrams && this.#path.isSelected ? this.#path : this.#link;
    return !link || link.backlog >= LINK_BACKLOG;
  }

  dial() {
    if (this.#attempt || (this.#link && !this.#isSilent) || this.#unload.isUnloading || !this.events.isWanted()) return;
    if (now() < this.#dialAfter) return this.#redial.within(this.#dialAfter - now());
    let hasSaidBye = false;
    const link = new WebSocketLink(this.settings.webSocketUrl, {
      ready: () => link === this.#attempt?.link && this.#adopt(link),
      frame: (frame) => {
        if (link !== this.#link) return;
        hasSaidBye ||= frame[0] === BYE;
        this.#onActivity();
        if (frame[0] === BYE || frame[0] === CLOSE) this.#afterDatagrams(() => this.#receive(frame));
        else this.#receive(frame);
      },
      ended: () => {
        if (link === this.#attempt?.link) this.#failAttempt();
        else if (link === this.#link && !hasSaidBye) this.#onBroken();
      },
    });
    this.#attempt = { link, ticks: 0 };
    this.#ticker.within(TICK_MS);
  }

  /** Asks for a datagram path, because a socket carries datagrams. */
  wantPath() {
    this.#wantsPath = true;
    this.#path.dial();
  }

  /** @param {number} type @param {number} id @param {Bytes} [body] */
  send(type, id, body) {
    this.#link?.send(frameOf(type, id, body));
    this.#watchdog.isBusy = true;
    this.#keepTicking();
  }

  /** @param {number} id @param {Bytes} data */
  sendDatagram(id, data) {
    // A game's disconnect packet has to arrive before the WebSocket closes.
    if (!this.#path.isSelected || this.#unload.isUnloading) return this.send(DATA, id, data);
    this.#path.send(frameOf(DATA, id, data));
    this.#keepTicking();
  }

  /** @param {number} id @param {boolean} afterDatagrams */
  closeSocket(id, afterDatagrams) {
    if (afterDatagrams) this.#afterDatagrams(() => this.send(CLOSE, id));
    else this.send(CLOSE, id);
  }

  /** @param {() => void} act */
  #afterDatagrams(act) {
    const link = this.#link;
    if (this.#path.isSelected) setTimeout(() => link === this.#link && act(), PATH_SKEW_MS);
    else act();
  }

  /** @param {WebSocketLink} link */
  #adopt(link) {
    if (this.#link) {
      if (this.#replaced.push(this.#link) > REPLACED_LINKS) this.#replaced.shift()?.close();
      this.#dropLink();
    }
    // Each connection numbers its fragments from the start.
    [this.#link, this.#attempt, this.#fragments] = [link, undefined, new Fragments()];
    this.#watchdog.answered();
    this.send(HELLO, 0, serialAndText(++this.#serial, this.#key));
    this.events.ready();
  }

  #onActivity() {
    this.#watchdog.answered();
    if (!this.#isSilent) return;
    this.#attempt?.link.close();
    [this.#isSilent, this.#attempt, this.#outage] = [false, undefined, undefined];
    this.events.ready();
  }

  /** @param {Bytes} frame */
  #receive(frame) {
    if (frame.length < HEADER) return;
    const [type, id, body] = [frame[0], (frame[1] << 8) | frame[2], frame.subarray(HEADER)];
    if (type === FRAGMENT) {
      const whole = this.#fragments.add(id, body);
      if (whole) this.#receive(whole);
    } else if (type === HELLO && body.length >= 5) {
      this.#onHello(body[0] === 1, viewOf(body).getUint32(1));
    } else if (type === OFFER) {
      this.#path.reset(JSON.parse(textOf(body)));
    } else if (type === SDP) {
      this.#path.race?.answered(id, body);
    } else if (type === BAN) {
      const { reason, until } = JSON.parse(textOf(body));
      this.#ban = { reason, until: until === null ? null : new Date(until) };
    } else if (type === BYE) {
      this.#onBye(textOf(body));
    } else {
      this.events.frame(type, id, body);
    }
  }

  /** @param {boolean} isResumed @param {number} resumeTimeout */
  #onHello(isResumed, resumeTimeout) {
    if (this.#resumeTimeout !== undefined && !isResumed) {
      console.warn(`tollbridge: ${this.settings.name}: the session could not be resumed, so servers see a new source port`);
    }
    // A connection that breaks as soon as it is made is not made again at once.
    if (this.#outage) this.#dialAfter = now() + RECONNECT_MS.first;
    [this.#resumeTimeout, this.#outage] = [resumeTimeout, undefined];
    // By then the proxy has let go of the old connections' other sessions too.
    const replaced = this.#replaced.splice(0);
    setTimeout(() => replaced.forEach((link) => link.close()), RECONNECT_MS.longest);
  }

  /** @param {string} why */
  #onBye(why) {
    // A later attempt got through, but its answer did not.
    if (labelOf(why) === "superseded") return this.#onBroken();
    const ban = this.#ban;
    this.#disconnect();
    if (labelOf(why) !== "client_closed") this.events.refused(why, ban);
    this.events.lost(true);
    this.dial();
  }

  /** Ticks on traffic too, because a hidden tab's timers may fire only once a minute. */
  #keepTicking() {
    if (now() - this.#tickedAt < 2 * TICK_MS) return;
    this.#tickedAt = now();
    queueMicrotask(() => this.#tick());
  }

  #tick() {
    if (!this.#link && !this.#attempt) return;
    this.#tickedAt = now();
    this.#ticker.within(TICK_MS);
    if (this.#attempt && ++this.#attempt.ticks > TICKS.connect) this.#failAttempt();
    this.#path.tick();
    if (!this.#link || this.#isSilent) return;
    if (this.#wantsPath) this.#path.dial();
    const overdue = this.#watchdog.tick();
    if (overdue === 0) this.send(PING, 0);
    if (overdue >= (this.#path.isSelected ? TICKS.answerBesidePath : TICKS.answer)) {
      this.#isSilent = true;
      this.#retry();
    }
  }

  #failAttempt() {
    this.#attempt?.link.close();
    this.#attempt = undefined;
    this.#retry();
  }

  #onBroken() {
    this.#dropLink();
    if (!this.#attempt) this.#retry();
  }

  #retry() {
    const outage = (this.#outage ??= { since: now(), tries: 0 });
    const isOver = this.#resumeTimeout === undefined || now() - outage.since > Math.max(this.#resumeTimeout, RECONNECT_MS.giveUp);
    if (isOver || !this.events.isWanted()) {
      this.#disconnect();
      this.events.refused(UNREACHABLE);
      return this.events.lost(false);
    }
    if (outage.tries++ > 0) {
      const wait = Math.min(RECONNECT_MS.first * 2 ** (outage.tries - 2), RECONNECT_MS.longest);
      this.#dialAfter = now() + wait * (0.5 + Math.random() / 2);
    }
    this.dial();
  }

  #dropLink() {
    [this.#link, this.#isSilent, this.#wantsPath] = [undefined, false, false];
    this.#path.reset();
    this.events.lost(false);
  }

  #leave() {
    this.send(BYE, 0);
    this.#disconnect();
    this.events.lost(false);
  }

  #disconnect() {
    [this.#link, this.#attempt?.link, ...this.#replaced.splice(0)].forEach((link) => link?.close());
    this.#link = this.#attempt = this.#outage = this.#resumeTimeout = this.#ban = undefined;
    this.#isSilent = this.#wantsPath = false;
    this.#path.reset();
  }
}
