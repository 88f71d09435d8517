// The datagram path: a WebTransport session beside the WebSocket, which carries the datagrams for as long as it answers.

import { ATTACH, PING, frameOf, now, serialAndText } from "./common.js";
import { Fragments } from "./fragments.js";
import { WebTransportLink } from "./links.js";
import { Watchdog } from "./watchdog.js";
/** @import { Bytes } from "./common.js" */
/** @import { WebTransportAddress } from "./links.js" */
/** @import { Settings } from "./tag.js" */

/** The ticks without an answer after which datagrams return to the WebSocket, and after which the path is closed. */
const PATH_TICKS = { fallBack: 3, giveUp: 24 };
/** An overdue ping is repeated with the game's next datagrams, so that a lossy link is not taken for a dead one. */
const REPEATS_PER_TICK = 6;
const RETRY_MS = { first: 1000, longestIfItHasWorked: 16_000, longest: 300_000 };

/** @typedef {{ token: string, webTransport: WebTransportAddress }} Offer */

/**
 * @typedef {object} PathEvents
 * @property {(frame: Bytes) => void} frame
 * @property {(serial: number) => void} selected The datagrams have moved to this path, or with 0 to the WebSocket.
 */

export class DatagramPath {
  isSelected = false;
  /** @type {Offer | undefined} */
  #offer;
  /** @type {WebTransportLink | undefined} */
  #link;
  #serial = 0;
  #repeats = 0;
  #isAttached = false;
  #hasWorked = false;
  #hasWarned = false;
  #retry = { at: 0, wait: RETRY_MS.first };
  #watchdog = new Watchdog(0);
  #fragments = new Fragments();

  /** @param {Settings} settings @param {PathEvents} events */
  constructor(settings, events) {
    this.settings = settings;
    this.events = events;
  }

  get backlog() {
    return this.#link?.backlog ?? 0;
  }

  /** Closes the path, and stores a new offer. An offer is valid only with the WebSocket that it came on. @param {Offer} [offer] */
  reset(offer) {
    this.#link?.close();
    [this.#offer, this.#link, this.isSelected] = [offer, undefined, false];
    this.#retry = { at: 0, wait: RETRY_MS.first };
  }

  /** Starts an attempt, if one is due. */
  dial() {
    if (this.#link || !this.#offer || now() < this.#retry.at) return;
    if (!("WebTransport" in self)) return this.#warn(isSecureContext ? "this browser does not have it" : "the page is not on HTTPS");
    /** @type {WebTransportLink} */
    const link = new WebTransportLink(this.settings.host, this.#offer.webTransport, {
      ready: () => link === this.#link && this.#ping(),
      frame: (frame) => link === this.#link && this.#receive(frame),
      ended: (cause) => link === this.#link && this.#fail(cause),
    });
    [this.#link, this.#isAttached] = [link, false];
    this.#serial++;
    this.#watchdog.answered();
  }

  /** @param {Bytes} frame */
  send(frame) {
    const link = /** @type {WebTransportLink} */ (this.#link);
    this.#watchdog.isBusy = true;
    this.#fragments.split(frame, link.datagramSize).forEach((datagram) => link.send(datagram));
    if (this.#repeats-- > 0) this.#ping();
  }

  tick() {
    if (!this.#link) return;
    this.#watchdog.isBusy ||= !this.isSelected;
    const overdue = this.#watchdog.tick();
    if (overdue >= PATH_TICKS.giveUp) return this.#fail("it does not answer");
    if (overdue >= PATH_TICKS.fallBack && this.isSelected) this.#fallBack("it has stopped answering");
    this.#repeats = overdue > 0 ? REPEATS_PER_TICK : 0;
    if (overdue >= 0) this.#ping();
  }

  /** The first frame to arrive has to be `ATTACH`, and any may be lost. */
  #ping() {
    this.#link?.send(this.#isAttached ? frameOf(PING) : frameOf(ATTACH, 0, serialAndText(this.#serial, this.#offer?.token)));
  }

  /** Only the answer to a ping shows that both directions work. @param {Bytes} frame */
  #receive(frame) {
    if (frame[0] !== PING) {
      this.#watchdog.isBusy = true;
      return this.events.frame(frame);
    }
    this.#watchdog.answered();
    if (this.isSelected) return;
    if (this.#hasWarned) console.info(`tollbridge: ${this.settings.name}: WebTransport works now, and carries the game`);
    [this.isSelected, this.#isAttached, this.#hasWorked, this.#hasWarned] = [true, true, true, false];
    this.#retry.wait = RETRY_MS.first;
    this.events.selected(this.#serial);
  }

  /** @param {string} cause */
  #fail(cause) {
    const { port, hashes = [] } = this.#offer?.webTransport ?? {};
    const certificate = hashes.length > 0 ? "" : ", and that the certificate is from a public CA: browsers may refuse a private one here";
    this.#link?.close();
    this.#link = undefined;
    const longest = this.#hasWorked ? RETRY_MS.longestIfItHasWorked : RETRY_MS.longest;
    this.#retry = { at: now() + this.#retry.wait, wait: Math.min(2 * this.#retry.wait, longest) };
    this.#fallBack(this.#hasWorked ? cause : `${cause}. Check that UDP port ${port} is open${certificate}`);
  }

  /** @param {string} cause */
  #fallBack(cause) {
    this.#warn(cause);
    if (!this.isSelected) return;
    this.isSelected = false;
    this.events.selected(0);
  }

  /** @param {string} cause */
  #warn(cause) {
    if (!this.#hasWarned) console.warn(`tollbridge: ${this.settings.name}: the game is on WebSocket, without WebTransport: ${cause}`);
    this.#hasWarned = true;
  }
}
