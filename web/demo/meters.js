// Measures the round trip to the game's server, and the loss and the stalls of what it sends.

/** @typedef {{ping: number | undefined, loss: number | undefined, stall: number | undefined}} Readings Loss is from 0 to 1, and the others are in ms. */

/** A reading covers this long, and there is none once its last sample is older. */
const WINDOW_MS = 3000;
const MAX_SAMPLES = 512;

/** A ping's token: the time in microseconds, wrapping at 32 bits. */
export const microseconds = () => (performance.now() * 1000) >>> 0;

export class Meters {
  /** @type {{time: number, ms: number} | undefined} */
  #roundTrip;
  /** Sequence numbers that have arrived, counted on past 65,535. @type {{time: number, number: number}[]} */
  #arrivals = [];
  /** @type {number | undefined} */
  #newest;

  /** @param {number} token */
  addPong(token) {
    this.#roundTrip = { time: performance.now(), ms: ((microseconds() - token) >>> 0) / 1000 };
  }

  /** Counts a datagram, and says whether it is the newest so far. @param {number} seq */
  addDatagram(seq) {
    const newest = this.#newest ?? seq - 1;
    const ahead = ((seq - newest) << 16) >> 16;
    this.#arrivals = [...this.#arrivals.slice(1 - MAX_SAMPLES), { time: performance.now(), number: newest + ahead }];
    this.#newest = newest + Math.max(0, ahead);
    return ahead > 0;
  }

  /** @returns {Readings} */
  read() {
    const since = performance.now() - WINDOW_MS;
    const recent = this.#arrivals.filter(({ time }) => time > since);
    const numbers = new Set(recent.map(({ number }) => number));
    const gaps = recent.slice(1).map(({ time }, index) => time - recent[index].time);
    return {
      ping: this.#roundTrip && this.#roundTrip.time > since ? this.#roundTrip.ms : undefined,
      stall: gaps.length ? Math.max(...gaps) : undefined,
      loss: numbers.size ? 1 - numbers.size / (Math.max(...numbers) - Math.min(...numbers) + 1) : undefined,
    };
  }
}
