// Frames that are too large for one datagram: how they are split, and joined again.

import { FRAGMENT, HEADER, frameOf, join } from "./common.js";
/** @import { Bytes } from "./common.js" */

const FRAGMENT_HEADER = HEADER + 2;
/** How many frames can be incomplete at a time. The oldest gives way, as if it had been lost. */
const INCOMPLETE_FRAMES = 16;

export class Fragments {
  #lastNumber = 0;
  /** The parts so far, by their frame's number. @type {Map<number, (Bytes | undefined)[]>} */
  #incomplete = new Map();

  /** The datagrams, each of at most `size` bytes, that carry a frame. @param {Bytes} frame @param {number} size */
  split(frame, size) {
    if (frame.length <= size) return [frame];
    const [number, room] = [(this.#lastNumber = (this.#lastNumber + 1) & 0xffff), size - FRAGMENT_HEADER];
    const count = Math.ceil(frame.length / room);
    return Array.from({ length: count }, (_, index) =>
      frameOf(FRAGMENT, number, join(Uint8Array.of(index, count), frame.subarray(index * room, (index + 1) * room))),
    );
  }

  /** Gives the frame if this was its last missing part. @param {number} number @param {Bytes} body */
  add(number, body) {
    const [index, count] = body;
    const parts = this.#incomplete.get(number) ?? Array(count).fill(undefined);
    parts[index] = body.subarray(2);
    this.#incomplete.delete(number);
    if (parts.every(Boolean)) return /** @type {Bytes[]} */ (parts).reduce(join);
    this.#incomplete.set(number, parts);
    if (this.#incomplete.size > INCOMPLETE_FRAMES) this.#incomplete.delete(this.#incomplete.keys().next().value ?? number);
  }
}
