// The datagram path: WebTransport or WebRTC beside the WebSocket, which carries the datagrams for as long as it answers.

import { ATTACH, PING, frameOf, now, serialAndText } from "./common.js";
import { Fragments } from "./fragments.js";
import { Race, whyMissing } from "./race.js";
import { Watchdog } from "./watchdog.js";
/** @import { Bytes } from "./common.js" */
/** @import { Offer, PathKind, PathLink } from "./race.js" */
/** @import { Settings } from "./tag.js" */

/** The ticks without an answer after which datagrams return to the WebSocket, and after which the path is closed. */
const PATH_TICKS = { fallBack: 3, giveUp: 24 };
/** An overdue ping is repeated with the game's next datagrams, so that a lossy link is not taken for a dead one. */
const REPEATS_PER_TICK = 6;
const RETRY_MS = { first: 1000, longestIfItHasWorked: 16_000, longest: 300_000 };
const PATH_NAMES = { webtransport: "WebTransport", webrtc: "WebRTC" };

/**
 * @typedef {object} PathEvents
 * @property {(frame: Bytes) => void} frame
 * @property {(type: number, id: number, body: Bytes) => void} send Sends a frame on the WebSocket.
 * @property {(serial: number) => void} selected The datagrams have moved to this path, or with 0 to the WebSocket.
 */

export class DatagramPath {
  isSelected = false;
  /** That of the latest link. @type {PathKind} */
  kind = "webtransport";
  /** @type {Race | undefined} */
  race;
  /** The transports that the page allows, the best first. @type {readonly TollbridgeTransport[]} */
  transports;
  /** @type {Offer | undefined} */
  #offer;
  /** @type {PathLink | undefined} */
  #link;
  /** One that opened and then never answered. It is tried last. @type {PathKind | undefined} */
  #unresponsiveKind;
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
    this.transports = settings.transports;
  }

  get backlog() {
    return this.#link?.backlog ?? 0;
  }

  /** Closes the path, and stores a new offer. An offer is valid only with the WebSocket that it came on. @param {Offer} [offer] */
  reset(offer) {
    this.#link?.close();
    this.race?.stop();
    [this.#offer, this.#link, this.race, this.isSelected] = [offer, undefined, undefined, false];
    this.#retry = { at: 0, wait: RETRY_MS.first };
  }

  /** Starts again with other transports. @param {readonly TollbridgeTransport[]} transports */
  choose(transports) {
    const wasSelected = this.isSelected;
    this.reset(this.#offer);
    [this.transports, this.#hasWarned] = [transports, false];
    if (wasSelected) this.events.selected(0);
  }

  /** Starts an attempt, if one is due. */
  dial() {
    const offer = this.#offer;
    if (this.#link || this.race || !offer || now() < this.#retry.at) return;
    const offered = this.transports.filter((kind) => kind !== "websocket").filter((kind) => (kind === "webrtc" ? offer.webRtc : offer.webTransport));
    const kinds = offered.filter((kind) => !whyMissing(kind)).sort((a, b) => Number(a === this.#unresponsiveKind) - Number(b === this.#unresponsiveKind));
    if (kinds.length === 0) return this.#warn(offered.map((kind) => [kind, whyMissing(kind) ?? ""]));
    this.race = new Race(kinds, this.settings.host, offer, {
      send: this.events.send,
      won: (kind, link) => this.#attach(kind, link),
      frame: (link, frame) => link === this.#link && this.#receive(frame),
      ended: (link, cause) => link === this.#link && this.#fail([[this.kind, cause]]),
      lost: (causes) => this.#fail([...causes]),
    });
  }

  /** @param {Bytes} frame */
  send(frame) {
    const link = /** @type {PathLink} */ (this.#link);
    this.#watchdog.isBusy = true;
    this.#fragments.split(frame, link.datagramSize).forEach((datagram) => link.send(datagram));
    if (this.#repeats-- > 0) this.#ping();
  }

  tick() {
    this.race?.tick();
    if (!this.#link) return;
    this.#watchdog.isBusy ||= !this.isSelected;
    const overdue = this.#watchdog.tick();
    if (overdue >= PATH_TICKS.giveUp) return this.#fail([[this.kind, "it does not answer"]]);
    if (overdue >= PATH_TICKS.fallBack && this.isSelected) this.#fallBack([[this.kind, "it has stopped answering"]]);
    this.#repeats = overdue > 0 ? REPEATS_PER_TICK : 0;
    if (overdue >= 0) this.#ping();
  }

  /** @param {PathKind} kind @param {PathLink} link */
  #attach(kind, link) {
    [this.kind, this.#link, this.race, this.#isAttached] = [kind, link, undefined, false];
    this.#serial++;
    this.#watchdog.answered();
    this.#ping();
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
    if (this.#hasWarned) console.info(`tollbridge: ${this.settings.name}: ${PATH_NAMES[this.kind]} works now, and carries the game`);
    [this.isSelected, this.#isAttached, this.#hasWorked, this.#hasWarned] = [true, true, true, false];
    this.#retry.wait = RETRY_MS.first;
    this.events.selected(this.#serial);
  }

  /** @param {[PathKind, string][]} causes */
  #fail(causes) {
    if (this.#link && !this.#isAttached) this.#unresponsiveKind = this.kind;
    this.#link?.close();
    this.#link = this.race = undefined;
    const longest = this.#hasWorked ? RETRY_MS.longestIfItHasWorked : RETRY_MS.longest;
    this.#retry = { at: now() + this.#retry.wait, wait: Math.min(2 * this.#retry.wait, longest) };
    this.#fallBack(this.#hasWorked ? causes : causes.map(([kind, cause]) => [kind, `${cause}. ${this.#advice(kind)}`]));
  }

  /** @param {PathKind} kind */
  #advice(kind) {
    if (kind === "webrtc") return `Check that UDP port ${this.#offer?.webRtc?.port} is open, and set rtc.address if ${this.settings.host} does not lead to it`;
    const { port, hashes = [] } = this.#offer?.webTransport ?? {};
    const certificate = hashes.length > 0 ? "" : ", and that the certificate is from a public CA: browsers may refuse a private one here";
    return `Check that UDP port ${port} is open${certificate}`;
  }

  /** @param {[PathKind, string][]} causes */
  #fallBack(causes) {
    this.#warn(causes);
    if (!this.isSelected) return;
    this.isSelected = false;
    this.events.selected(0);
  }

  /** @param {[PathKind, string][]} causes */
  #warn(causes) {
    if (this.#hasWarned || causes.length === 0) return;
    const missing = causes.map(([kind, cause]) => `without ${PATH_NAMES[kind]}: ${cause}`);
    console.warn(`tollbridge: ${this.settings.name}: the game is on WebSocket, ${missing.join("; and ")}`);
    this.#hasWarned = true;
  }
}
