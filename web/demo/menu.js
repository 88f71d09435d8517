// The menu, which has the rules and the player's name. It is open when the page loads.

import { element, limitBytes, setData } from "./dom.js";
import { MAX_NAME, truncate } from "./protocol.js";

/** @param {string} name */
const tidy = (name) => truncate(name.trim(), MAX_NAME).trim();

export class Menu {
  name = tidy(new URLSearchParams(location.search).get("name") ?? "") || `Guest ${10 + Math.floor(Math.random() * 90)}`;
  /** Until the player has pressed Play, they only watch. */
  hasStarted = false;
  #form = element("menu", HTMLFormElement);
  #box = element("name", HTMLInputElement);

  /** @param {(name: string) => void} play */
  constructor(play) {
    limitBytes(this.#box, MAX_NAME);
    this.#form.onsubmit = (event) => {
      event.preventDefault();
      [this.name, this.hasStarted] = [tidy(this.#box.value) || this.name, true];
      setData({ started: true });
      this.close();
      play(this.name);
    };
    element("open-menu", HTMLElement).onclick = () => (this.#form.hidden ? this.open() : this.close());
    this.open();
  }

  open() {
    this.#form.hidden = false;
    this.#box.value = this.name;
    // On a touch screen, the focus would bring up a keyboard that covers the rules.
    if (matchMedia("(pointer: coarse)").matches) return;
    this.#box.focus();
    this.#box.select();
  }

  close() {
    this.#form.hidden = this.hasStarted;
  }
}
