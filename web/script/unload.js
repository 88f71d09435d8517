// Detects when the player leaves the page, and when the page returns from the back/forward cache.

/** If the page is still there by then, the player has stayed after all, or the link was a download. */
const NAVIGATION_MS = 3000;

export class UnloadWatcher {
  /** Firefox closes WebSockets as soon as a navigation starts, while the game goes on sending. */
  isUnloading = false;
  #timer = 0;

  /** @param {{ left(): void, stayed(): void }} events */
  constructor(events) {
    const stay = () => {
      this.isUnloading = false;
      events.stayed();
    };
    const leave = () => {
      this.isUnloading = true;
      clearTimeout(this.#timer);
      events.left();
    };
    addEventListener("beforeunload", () => {
      this.isUnloading = true;
      clearTimeout(this.#timer);
      this.#timer = setTimeout(stay, NAVIGATION_MS);
      // This puts it after the game's own listeners, which may send a disconnect packet.
      removeEventListener("pagehide", leave);
      addEventListener("pagehide", leave);
    });
    addEventListener("pagehide", leave);
    addEventListener("pageshow", stay);
  }
}
