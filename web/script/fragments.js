// Splits frames that are too large for one datagram, and reassembles them.

import { FRAGMENT, HEADER, frameOf, join } from "./common.js";
/** @import { Bytes } from "./common.js" */

const FRAGMENT_HEADER = HEADER + 2;
/** An incomplete frame is dropped this many frame numbers later, long before the numbers wrap. */
const REORDERING = 256;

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

  /** Returns the frame if this was its last missing part. @param {number} number @param {Bytes} body */
  add(number, body) {
    const [index, count] = body;
    for (const other of this.#incomplete.keys()) {
      if (((number - other + REORDERING) & 0xffff) >= 2 * REORDERING) this.#incomplete.delete(other);
    }
    const parts = this.#incomplete.get(number) ?? Array(count).fill(undefined);
    parts[index] = body.subarray(2);
    this.#incomplete.delete(number);
    if (parts.every(Boolean)) return /** @type {Bytes[]} */ (parts).reduce(join);
    this.#incomplete.set(number, parts);
  }
}
