// Lets the player choose a transport and some packet loss, to see what the one does with the other.

/* global tollbridge */

import { element, write } from "./dom.js";

const CHECK_MS = 250;
/** How long a transport may take to open before the page says that it has not. */
const OPENING_MS = 4000;
const EFFECTS = {
  stream: "TCP resends what is lost, and the game stalls until it comes.",
  datagrams: "A lost packet stays lost, and the next one comes on time.",
};

export class NetworkPanel {
  #transport = element("choose-transport", HTMLSelectElement);
  #loss = element("choose-loss", HTMLSelectElement);
  #chosenAt = 0;
  /** The last line that was sent. It is repeated until the proxy confirms it. */
  #asked = "";
  #isConfirmed = false;

  /** @param {(line: string) => void} say */
  constructor(say) {
    this.#transport.onchange = () => {
      tollbridge.transports = [/** @type {TollbridgeTransport} */ (this.#transport.value)];
      this.#chosenAt = performance.now();
    };
    setInterval(() => this.#check(say), CHECK_MS);
  }

  /** @param {string} line */
  confirm(line) {
    this.#isConfirmed = line === this.#asked;
  }

  /** A new session has no loss. */
  reset() {
    this.#asked = "";
  }

  /** @param {(line: string) => void} say */
  #check(say) {
    const [{ transport }, isLossy] = [tollbridge, this.#loss.value !== "0"];
    if (!transport) return;
    const line = `/loss ${this.#loss.value} ${transport}`;
    if (line !== this.#asked && (isLossy || this.#asked)) [this.#asked, this.#isConfirmed] = [line, false];
    if (this.#asked && !this.#isConfirmed) say(line);
    const hasFailed = transport !== this.#transport.value && performance.now() - this.#chosenAt > OPENING_MS;
    const effect = isLossy ? EFFECTS[transport === "websocket" ? "stream" : "datagrams"] : "";
    write("effect", hasFailed ? "That has not opened, so the game is on WebSocket. The console says why." : effect);
  }
}
