// The connection to the proxy, through all its breaks.

import { Alarm, BAN, BYE, CLOSE, DATA, FRAGMENT, HEADER, HELLO, OFFER, PING, SELECT, frameOf, labelOf, now, numbered, textOf, viewOf } from "./common.js";
import { Fragments } from "./fragments.js";
import { WebSocketLink } from "./links.js";
import { DatagramPath } from "./path.js";
import { Unload } from "./unload.js";
import { TICK_MS, Watchdog } from "./watchdog.js";
/** @import { Bytes } from "./common.js" */
/** @import { Settings } from "./tag.js" */

/** With so many bytes in the browser's hands, the rest wait here, where they can be dropped. */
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

/** Gets a WebSocket to the proxy, notices when it dies, and gets another. */
export class Dialer {
  /** Whoever has it can take the page's sessions, so it goes in a frame and never in a URL. */
  #key = Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
  #serial = 0;
  /** The connection that has the sockets. @type {WebSocketLink | undefined} */
  #link;
  /** It is kept until another has opened, as it may yet answer. */
  #isSilent = false;
  /** A connection that is being made. It takes nothing until it sends `HELLO`. @type {{ link: WebSocketLink, ticks: number } | undefined} */
  #attempt;
  /** Left open for now, as closing one would end the sessions that it may still hold. @type {WebSocketLink[]} */
  #replaced = [];
  /** From a break until the next `HELLO`. @type {{ since: number, tries: number } | undefined} */
  #outage;
  /** How long the proxy keeps a session for us, if we have one. @type {number | undefined} */
  #patience;
  /** @type {TollbridgeBan | undefined} */
  #ban;
  #path;
  #wantsPath = false;
  #unload = new Unload({ left: () => this.#leave(), stayed: () => this.dial() });
  #dialAfter = 0;
  #redial = new Alarm(() => this.dial());
  #fragments = new Fragments();
  #watchdog = new Watchdog(TICKS.ping);
  #tickedAt = 0;
  #ticker = new Alarm(() => this.#tick());

  /** @param {Settings} settings @param {DialerEvents} events */
  constructor(settings, events) {
    this.settings = settings;
    this.events = events;
    this.#path = new DatagramPath(settings, {
      frame: (frame) => this.#receive(frame),
      selected: (serial) => {
        this.send(SELECT, 0, numbered(serial));
        events.ready();
      },
    });
  }

  get transport() {
    if (this.#path.isSelected) return "webtransport";
    return this.#link && !this.#isSilent ? "websocket" : null;
  }

  /** @param {boolean} forDatagrams */
  isCongested(forDatagrams) {
    const link = forDatagrams && this.#path.isSelected ? this.#path : this.#link;
    return !link || link.backlog >= LINK_BACKLOG;
  }

  dial() {
    if (this.#attempt || (this.#link && !this.#isSilent) || this.#unload.isUnderWay || !this.events.isWanted()) return;
    if (now() < this.#dialAfter) return this.#redial.within(this.#dialAfter - now());
    let hasSaidBye = false;
    const link = new WebSocketLink(this.settings.webSocketUrl, {
      ready: () => link === this.#attempt?.link && this.#adopt(link),
      frame: (frame) => {
        if (link !== this.#link) return;
        hasSaidBye ||= frame[0] === BYE;
        this.#heard();
        if (frame[0] === BYE || frame[0] === CLOSE) this.#afterDatagrams(() => this.#receive(frame));
        else this.#receive(frame);
      },
      ended: () => {
        if (link === this.#attempt?.link) this.#failAttempt();
        else if (link === this.#link && !hasSaidBye) this.#broke();
      },
    });
    this.#attempt = { link, ticks: 0 };
    this.#ticker.within(TICK_MS);
  }

  /** There is a socket that carries datagrams. */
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
    // A game's goodbye has to arrive before the WebSocket closes.
    if (!this.#path.isSelected || this.#unload.isUnderWay) return this.send(DATA, id, data);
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
    this.send(HELLO, 0, numbered(++this.#serial, this.#key));
    this.events.ready();
  }

  #heard() {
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
      this.#hello(body[0] === 1, viewOf(body).getUint32(1));
    } else if (type === OFFER) {
      this.#path.reset(JSON.parse(textOf(body)));
    } else if (type === BAN) {
      const { reason, until } = JSON.parse(textOf(body));
      this.#ban = { reason, until: until === null ? null : new Date(until) };
    } else if (type === BYE) {
      this.#bye(textOf(body));
    } else {
      this.events.frame(type, id, body);
    }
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
    const replaced = this.#replaced.splice(0);
    setTimeout(() => replaced.forEach((link) => link.close()), RECONNECT_MS.longest);
  }

  /** @param {string} why */
  #bye(why) {
    // A later attempt got through, but its answer did not.
    if (labelOf(why) === "superseded") return this.#broke();
    const ban = this.#ban;
    this.#hangUp();
    if (labelOf(why) !== "client_closed") this.events.refused(why, ban);
    this.events.lost(true);
    this.dial();
  }

  /** A hidden tab's timers are slowed, to as little as one a minute. */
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

  #broke() {
    this.#dropLink();
    if (!this.#attempt) this.#retry();
  }

  #retry() {
    const outage = (this.#outage ??= { since: now(), tries: 0 });
    const isOver = this.#patience === undefined || now() - outage.since > Math.max(this.#patience, RECONNECT_MS.giveUp);
    if (isOver || !this.events.isWanted()) {
      this.#hangUp();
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
    this.#hangUp();
    this.events.lost(false);
  }

  #hangUp() {
    [this.#link, this.#attempt?.link, ...this.#replaced.splice(0)].forEach((link) => link?.close());
    this.#link = this.#attempt = this.#outage = this.#patience = this.#ban = undefined;
    this.#isSilent = this.#wantsPath = false;
    this.#path.reset();
  }
}
