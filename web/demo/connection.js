// The connection to the game's server: a datagram socket from tollbridge.js, and what state it is in.

/* global tollbridge */

import { Meters, microseconds } from "./meters.js";
import { decode, echo, encode, hello, leave, ping } from "./protocol.js";

/**
 * @import { Readings } from "./meters.js"
 * @import { Chat, Notice, Round, Snapshot } from "./protocol.js"
 * @typedef {{reason: string, until: Date | null}} Ban
 * @typedef {{state: "closed", reason: string, explanation: string, ban?: Ban, willRetry: boolean}} Closed
 * @typedef {{state: "connecting" | "connected" | "reconnecting" | "silent" | "refused" | "full"} | Closed} Status
 * @typedef {object} Handlers
 * @property {(status: Status) => void} status
 * @property {(readings: Readings) => void} readings
 * @property {(snapshot: Snapshot) => void} snapshot
 * @property {(round: Round) => void} round
 * @property {(chat: Chat) => void} chat
 * @property {(notice: Notice) => void} notice
 */

/** The demo's route has one server, which any host and port lead to. */
const [HOST, PORT] = ["arena.invalid", 7777];
const [TICK_MS, SILENCE_MS, RETRY_MS] = [500, 1500, 2000];
/** These closes are intentional, so the page reconnects only when the player asks. */
const DELIBERATE = ["kicked", "banned", "shutdown", "draining"];

export class Connection {
  /** The server gives this page the same ship back, even if it comes from a new source port. */
  #key = crypto.getRandomValues(new Uint32Array(1))[0];
  /** @type {TollbridgeSocket | undefined} */
  #socket;
  /** @type {Status} */
  #status = { state: "connecting" };
  #meters = new Meters();
  #seq = 0;
  /** When the status was last set. */
  #confirmedAt = 0;
  #hasOwnName = false;
  #name;
  #on;

  /** @param {string} name @param {Handlers} on */
  constructor(name, on) {
    this.#name = name;
    this.#on = on;
    this.open();
    setInterval(() => this.#tick(), TICK_MS);
    // Firefox has closed the connection by `pagehide`, and phones may send no `beforeunload`.
    for (const event of ["beforeunload", "pagehide"]) addEventListener(event, () => this.send(leave()));
  }

  get isConnected() {
    return this.#status.state === "connected" && tollbridge.transport !== null;
  }

  open() {
    this.#setStatus({ state: "connecting" });
    this.#openSocket();
  }

  /** @param {string} name */
  rename(name) {
    this.#name = name;
    this.send(hello(this.#key, name));
  }

  /** @param {number[]} message */
  send(message) {
    this.#socket?.send(encode(++this.#seq, message));
  }

  #openSocket() {
    this.#socket = tollbridge.open(HOST, PORT);
    this.#socket.onmessage = (datagram) => this.#receive(datagram);
    this.#socket.onerror = () => this.#setStatus({ state: "refused" });
    this.#socket.onclose = (reason, explanation, ban) => {
      const willRetry = !DELIBERATE.includes(reason);
      this.#socket = undefined;
      this.#setStatus({ state: "closed", reason, explanation, ban, willRetry });
      if (willRetry) setTimeout(() => this.#openSocket(), RETRY_MS);
    };
    this.send(hello(this.#key, this.#name));
  }

  /** @param {Uint8Array} datagram */
  #receive(datagram) {
    const message = decode(datagram);
    if (!message) return;
    // These two are outside the server's sequence.
    if (message.kind === "notice") return this.#on.notice(message);
    if (message.kind === "full") return this.#setStatus({ state: "full" });

    const isNewest = this.#meters.addDatagram(message.seq);
    if (message.kind === "probe") this.send(echo(message.token));
    if (message.kind === "pong") this.#meters.addPong(message.token);
    if (message.kind === "chat") this.#on.chat(message);
    if (message.kind === "round" && isNewest) this.#on.round(message);
    if (message.kind === "snapshot" && isNewest) {
      this.#hasOwnName = message.ships.some(({ id, name }) => id === message.you && name === this.#name);
      this.#setStatus({ state: "connected" });
      this.#on.snapshot(message);
    }
  }

  #tick() {
    if (!this.#socket) return;
    if (!tollbridge.transport) {
      const isOpening = ["connecting", "closed"].includes(this.#status.state);
      return this.#setStatus(isOpening ? this.#status : { state: "reconnecting" });
    }
    if (performance.now() - this.#confirmedAt > SILENCE_MS) this.#setStatus({ state: "silent" });
    this.#on.readings(this.#meters.read());
    // Any datagram can be lost, so this one is repeated until a snapshot shows that it arrived.
    if (!this.isConnected || !this.#hasOwnName) this.send(hello(this.#key, this.#name));
    this.send(ping(microseconds()));
  }

  /** @param {Status} status */
  #setStatus(status) {
    [this.#status, this.#confirmedAt] = [status, performance.now()];
    this.#on.status(status);
    if (status.state === "connected") return;
    // The readings are out of date, and the server may start its sequence again.
    this.#meters = new Meters();
    this.#on.readings(this.#meters.read());
  }
}
