// Tells when a connection has to be pinged, and how long the answer is overdue.

// Silence is counted in ticks, so that a page that was frozen or busy does not blame the network.
export const TICK_MS = 500;
const IDLE_TICKS = 10;

export class Watchdog {
  /** The connection has carried something since the last answer. */
  isBusy = false;
  #ticks = 0;
  #pingedAt = 0;

  /** @param {number} busyTicks How long a busy connection may go without a ping. */
  constructor(busyTicks) {
    this.busyTicks = busyTicks;
  }

  answered() {
    [this.#ticks, this.#pingedAt, this.isBusy] = [0, 0, false];
  }

  /** Returns the ticks since a ping first fell due, or -1 while none is due. */
  tick() {
    if (++this.#ticks > (this.isBusy ? this.busyTicks : IDLE_TICKS)) this.#pingedAt ||= this.#ticks;
    return this.#pingedAt ? this.#ticks - this.#pingedAt : -1;
  }
}
