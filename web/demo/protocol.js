// The browser's side of the wire format, which src/demo/protocol.rs describes.

/**
 * @typedef {{x: number, y: number}} Point
 * @typedef {Point & {id: number, owner: number}} Item
 * @typedef {Point & {id: number, aim: number, speed: number, health: number, score: number,
 *   name: string}} Ship
 * @typedef {{kind: "snapshot", you: number, ships: Ship[], shots: Item[], gems: Item[]}} Snapshot
 * @typedef {{kind: "chat", author: number, name: string, text: string}} Chat
 * @typedef {{kind: "round", goal: number, countdown: number, winner: number}} Round
 * @typedef {{kind: "notice", rule: string, text: string}} Notice
 * @typedef {Snapshot | Chat | Round | Notice | {kind: "pong" | "probe", token: number} | {kind: "full"}} Message
 * @typedef {{heading: number, aim: number, thrust: boolean, fire: boolean}} Steering In radians.
 */

export const REFEREE = 255;
/** In bytes of UTF-8. */
export const [MAX_NAME, MAX_TEXT] = [16, 120];
const [INPUT, SAY, PING, ECHO, HELLO, LEAVE] = [2, 3, 4, 5, 6, 7];
const [SNAPSHOT, CHAT, PONG, PROBE, FULL, ROUND, NOTICE] = [129, 130, 131, 132, 133, 134, 135];
const ANGLE_STEP = Math.PI / 128;

/** @param {number} key @param {string} name */
export const hello = (key, name) => [HELLO, ...u32(key), ...string(name, MAX_NAME)];

export const leave = () => [LEAVE];

/** @param {string} text */
export const say = (text) => [SAY, ...string(text, MAX_TEXT)];

/** @param {number} token */
export const ping = (token) => [PING, ...u32(token)];

/** @param {number} token */
export const echo = (token) => [ECHO, ...u32(token)];

/** @param {number} speed @param {Steering} steering */
export function input(speed, { heading, aim, thrust, fire }) {
  const angles = [heading, aim].map((angle) => Math.round(angle / ANGLE_STEP));
  return [INPUT, speed, ...angles, Number(thrust), Number(fire)];
}

/** Keeps the low byte of every number. @param {number} seq @param {number[]} message */
export const encode = (seq, message) => Uint8Array.of(seq, seq >> 8, ...message);

/** The start of the text that fits in so many bytes, cut between characters. @param {string} text @param {number} max */
export const truncate = (text, max) => text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(max)).read);

/** @param {string} text @param {number} max */
function string(text, max) {
  const bytes = new TextEncoder().encode(truncate(text, max));
  return [bytes.length, ...bytes];
}

/** @param {number} value */
const u32 = (value) => [value, value >> 8, value >> 16, value >> 24];

/**
 * @param {Uint8Array} bytes
 * @returns {Message & {seq: number} | undefined} Nothing, unless the datagram is exactly one known message.
 */
export function decode(bytes) {
  let at = 0;
  const u8 = () => bytes[at++] ?? 0;
  const u16 = () => u8() + u8() * 0x100;
  const token = () => u16() + u16() * 0x10000;
  /** @type {<T>(item: () => T) => T[]} */
  const array = (item) => Array.from({ length: u8() }, item);
  const text = () => new TextDecoder().decode(Uint8Array.from(array(u8)));
  const point = () => ({ x: u16(), y: u16() });
  const item = () => ({ id: u16(), owner: u8(), ...point() });
  const ship = () => ({
    id: u8(), ...point(), aim: u8() * ANGLE_STEP, speed: u8(), health: u8(), score: u8(), name: text(),
  });

  /** @returns {Message | undefined} */
  function body() {
    switch (u8()) {
      case SNAPSHOT:
        return { kind: "snapshot", you: u8(), ships: array(ship), shots: array(item), gems: array(item) };
      case CHAT:
        return { kind: "chat", author: u8(), name: text(), text: text() };
      case PONG:
        return { kind: "pong", token: token() };
      case PROBE:
        return { kind: "probe", token: token() };
      case FULL:
        return { kind: "full" };
      case ROUND:
        return { kind: "round", goal: u8(), countdown: u8(), winner: u8() };
      case NOTICE:
        return { kind: "notice", rule: text(), text: text() };
      default:
        return undefined;
    }
  }
  const [seq, message] = [u16(), body()];
  return message && at === bytes.length ? { ...message, seq } : undefined;
}
