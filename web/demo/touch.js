// Touch controls. The first finger is a joystick wherever it lands. The Fire button or a second finger fires.

import { element } from "./dom.js";

/** @import { Point } from "./protocol.js" */

/** In CSS pixels from the joystick's centre. */
const [DEAD_ZONE, REACH] = [8, 36];

export class TouchControls {
  /** @type {{id: number, centre: Point, offset: Point} | undefined} */
  #stick;
  /** The ids of the pointers that fire. @type {Set<number>} */
  #firing = new Set();

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    canvas.addEventListener("pointerdown", ({ pointerType, pointerId: id, offsetX: x, offsetY: y }) => {
      if (pointerType !== "touch") return;
      if (this.#stick) this.#firing.add(id);
      else this.#stick = { id, centre: { x, y }, offset: { x: 0, y: 0 } };
      this.#show();
    });
    canvas.addEventListener("pointermove", (event) => this.#drag(event));
    element("fire", HTMLElement).onpointerdown = ({ pointerId }) => {
      this.#firing.add(pointerId);
      this.#show();
    };
    addEventListener("pointerup", (event) => this.#release(event));
    addEventListener("pointercancel", (event) => this.#release(event));
  }

  /** In radians, while the joystick is pushed. */
  get heading() {
    const { x, y } = this.#stick?.offset ?? { x: 0, y: 0 };
    return Math.hypot(x, y) > DEAD_ZONE ? Math.atan2(y, x) : undefined;
  }

  get isFiring() {
    return this.#firing.size > 0;
  }

  /** The centre follows a finger that goes out of reach, so turning back is always a short move. @param {PointerEvent} event */
  #drag({ pointerId, offsetX, offsetY }) {
    const stick = this.#stick;
    if (stick?.id !== pointerId) return;
    const [x, y] = [offsetX - stick.centre.x, offsetY - stick.centre.y];
    const scale = Math.min(1, REACH / Math.hypot(x, y));
    stick.offset = { x: x * scale, y: y * scale };
    stick.centre = { x: offsetX - stick.offset.x, y: offsetY - stick.offset.y };
    this.#show();
  }

  /** @param {PointerEvent} event */
  #release({ pointerId }) {
    if (this.#stick?.id === pointerId) this.#stick = undefined;
    this.#firing.delete(pointerId);
    this.#show();
  }

  #show() {
    const [base, stick] = [element("stick", HTMLElement), this.#stick];
    base.classList.toggle("active", Boolean(stick));
    base.style.left = stick ? `${stick.centre.x}px` : "";
    base.style.top = stick ? `${stick.centre.y}px` : "";
    element("knob", HTMLElement).style.translate = stick ? `${stick.offset.x}px ${stick.offset.y}px` : "";
    element("fire", HTMLElement).classList.toggle("active", this.isFiring);
  }
}
