// The browser's side of the wire format, which src/demo/protocol.rs describes.

/**
 * @typedef {{x: number, y: number}} Point
 * @typedef {Point & {id: number, owner: number}} Item
 * @typedef {Point & {id: number, aim: number, speed: number, health: number, score: number,
 *   name: string}} Ship
 * @typedef {{kind: "snapshot", you: number, ships: Ship[], shots: Item[], gems: Item[]}} Snapshot
 * @typedef {{kind: "chat", author: number, name: string, text: string}} Chat
 * @typedef {{kind: "pong", token: number}} Pong
 * @typedef {{heading: number, aim: number, thrust: boolean, fire: boolean}} Steering In radians.
 */

export const REFEREE = 255;
const [JOIN, INPUT, SAY, PING, SNAPSHOT, CHAT, PONG] = [1, 2, 3, 4, 129, 130, 131];
const [MAX_NAME, MAX_TEXT] = [16, 120];
const ANGLE_STEP = Math.PI / 128;

/** @param {string} name */
export const join = (name) => [JOIN, ...string(name, MAX_NAME)];

/** @param {string} text */
export const say = (text) => [SAY, ...string(text, MAX_TEXT)];

/** @param {number} token */
export const ping = (token) => [PING, token, token >> 8, token >> 16, token >> 24];

/** @param {number} speed @param {Steering} steering */
export function input(speed, { heading, aim, thrust, fire }) {
  const angles = [heading, aim].map((angle) => Math.round(angle / ANGLE_STEP));
  return [INPUT, speed, ...angles, Number(thrust), Number(fire)];
}

/** Keeps the low byte of every number. @param {number} seq @param {number[]} message */
export const encode = (seq, message) => Uint8Array.of(seq, seq >> 8, ...message);

/** Cuts between characters. @param {string} text @param {number} max */
function string(text, max) {
  const bytes = new Uint8Array(max);
  const { written } = new TextEncoder().encodeInto(text, bytes);
  return [written, ...bytes.subarray(0, written)];
}

/**
 * @param {ArrayBuffer} datagram
 * @returns {Snapshot | Chat | Pong | undefined} Nothing, if it is short or of an unknown kind.
 */
export function decode(datagram) {
  const bytes = new Uint8Array(datagram);
  let at = 2;
  const u8 = () => bytes[at++] ?? 0;
  const u16 = () => u8() + u8() * 0x100;
  /** @type {<T>(item: () => T) => T[]} */
  const array = (item) => Array.from({ length: u8() }, item);
  const text = () => new TextDecoder().decode(Uint8Array.from(array(u8)));
  const point = () => ({ x: u16(), y: u16() });
  const item = () => ({ id: u16(), owner: u8(), ...point() });
  const ship = () => ({
    id: u8(), ...point(), aim: u8() * ANGLE_STEP, speed: u8(), health: u8(), score: u8(), name: text(),
  });

  /** @returns {Snapshot | Chat | Pong | undefined} */
  function body() {
    switch (u8()) {
      case SNAPSHOT:
        return { kind: "snapshot", you: u8(), ships: array(ship), shots: array(item), gems: array(item) };
      case CHAT:
        return { kind: "chat", author: u8(), name: text(), text: text() };
      case PONG:
        return { kind: "pong", token: u16() + u16() * 0x10000 };
      default:
        return undefined;
    }
  }
  const message = body();
  return at === bytes.length ? message : undefined;
}
