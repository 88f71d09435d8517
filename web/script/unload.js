// Follows the page as the player leaves it, and as it comes back from the browser's cache.

/** If the page is still there by then, the player has stayed after all, or the link was a download. */
const NAVIGATION_MS = 3000;

export class Unload {
  /** Firefox closes WebSockets as soon as a navigation starts, while the game goes on sending. */
  isUnderWay = false;
  #timer = 0;

  /** @param {{ left(): void, stayed(): void }} events */
  constructor(events) {
    const stay = () => {
      this.isUnderWay = false;
      events.stayed();
    };
    const leave = () => {
      this.isUnderWay = true;
      clearTimeout(this.#timer);
      events.left();
    };
    addEventListener("beforeunload", () => {
      this.isUnderWay = true;
      clearTimeout(this.#timer);
      this.#timer = setTimeout(stay, NAVIGATION_MS);
      // This puts it after the game's own listeners, which may send a goodbye.
      removeEventListener("pagehide", leave);
      addEventListener("pagehide", leave);
    });
    addEventListener("pagehide", leave);
    addEventListener("pageshow", stay);
  }
}
