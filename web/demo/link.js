// The connection to the game: a WebSocket on which each message is one UDP datagram.

import { decode, encode, join, ping } from "./protocol.js";

/**
 * @import { Chat, Snapshot } from "./protocol.js"
 * @typedef {"waiting" | "playing" | "disconnected"} State
 * @typedef {{ping: number | undefined, sent: number, received: number}} Meters
 * @typedef {object} Handlers
 * @property {(state: State) => void} state
 * @property {(snapshot: Snapshot) => void} snapshot
 * @property {(chat: Chat) => void} chat
 * @property {(meters: Meters) => void} meters Called once a second.
 */

const SECOND = 1000;
/** Beyond this many unsent bytes, messages are dropped as a full UDP socket would drop them. */
const MAX_BUFFERED = 4096;

/** A ping's token: the time in microseconds, wrapping at 32 bits. */
const microseconds = () => (performance.now() * 1000) >>> 0;

/**
 * Joins the game, and joins again whenever the connection is lost.
 * @param {string} name
 * @param {Handlers} on
 * @returns {(message: number[]) => void} Sends a message.
 */
export function connect(name, on) {
  const url = `${location.origin.replace("http", "ws")}/?${new URLSearchParams({ name })}`;
  let socket = open();
  let [seq, sent, received, countedSince] = [0, 0, 0, performance.now()];
  /** @type {number | undefined} */
  let roundTrip;

  function open() {
    const opening = new WebSocket(url);
    opening.binaryType = "arraybuffer";
    opening.onopen = knock;
    opening.onmessage = ({ data }) => receive(data);
    opening.onclose = () => {
      on.state("disconnected");
      setTimeout(() => (socket = open()), SECOND);
    };
    return opening;
  }

  function knock() {
    on.state("waiting");
    send(join(name));
  }

  /** @param {number[]} message */
  function send(message) {
    if (socket.readyState !== WebSocket.OPEN || socket.bufferedAmount > MAX_BUFFERED) return;
    socket.send(encode(++seq, message));
    sent++;
  }

  /** @param {ArrayBuffer} datagram */
  function receive(datagram) {
    received++;
    const message = decode(datagram);
    if (message?.kind === "pong") roundTrip = ((microseconds() - message.token) >>> 0) / 1000;
    if (message?.kind === "chat") on.chat(message);
    if (message?.kind === "snapshot") {
      on.snapshot(message);
      on.state("playing");
    }
  }

  setInterval(() => {
    const seconds = (performance.now() - countedSince) / SECOND;
    const silent = received === 0;
    if (silent) roundTrip = undefined;
    on.meters({ ping: roundTrip, sent: sent / seconds, received: received / seconds });
    [sent, received, countedSince] = [0, 0, performance.now()];
    if (silent && socket.readyState === WebSocket.OPEN) knock();
    send(ping(microseconds()));
  }, SECOND);

  return send;
}
