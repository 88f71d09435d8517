// Turns the keyboard, the mouse and touch into steering.

import { TouchControls } from "./touch.js";

/** @import { Point, Ship, Steering } from "./protocol.js" */

/** A ship this near the mouse has arrived. */
const ARRIVED = 24;
/** Without a mouse, shots go to the nearest rival within this distance. */
const AUTO_AIM = 240;
const KEYS = {
  left: ["KeyA", "ArrowLeft"],
  right: ["KeyD", "ArrowRight"],
  up: ["KeyW", "ArrowUp"],
  down: ["KeyS", "ArrowDown"],
  fire: ["Space"],
};

/** @type {(from: Point, to: Point) => number} */
const distance = (from, to) => Math.hypot(to.x - from.x, to.y - from.y);
/** @type {(from: Point, to: Point) => number} */
const angle = (from, to) => Math.atan2(to.y - from.y, to.x - from.x);

/**
 * Text boxes, keys that press a focused button or link, and browser shortcuts are not game input. @param
 * {KeyboardEvent} event
 */
export function isGameKey({ target, key, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey || altKey || target instanceof HTMLInputElement) return false;
  const isPressable = target instanceof HTMLButtonElement || target instanceof HTMLAnchorElement;
  return !(isPressable && (key === " " || key === "Enter"));
}

export class Controls {
  /** @type {Set<string>} */
  #held = new Set();
  /** Where the mouse is on the canvas, while its button is down. @type {Point | undefined} */
  #mouse;
  /** The mouse aims and fires. It also steers the ship, until the player uses the keys. */
  #mouseLeads = true;
  #heading = 0;
  #touch;
  #toWorld;

  /** @param {HTMLCanvasElement} canvas @param {(onCanvas: Point) => Point} toWorld */
  constructor(canvas, toWorld) {
    this.#touch = new TouchControls(canvas);
    this.#toWorld = toWorld;
    addEventListener("keydown", (event) => {
      if (!isGameKey(event) || !Object.values(KEYS).flat().includes(event.code)) return;
      event.preventDefault();
      this.#held.add(event.code);
    });
    addEventListener("keyup", (event) => this.#held.delete(event.code));
    addEventListener("blur", () => this.#held.clear());
    canvas.onpointerdown = (event) => {
      canvas.focus({ preventScroll: true });
      if (event.pointerType === "touch" || event.button !== 0) return;
      canvas.setPointerCapture(event.pointerId);
      this.#mouse = { x: event.offsetX, y: event.offsetY };
    };
    canvas.onpointermove = (event) => (this.#mouse &&= { x: event.offsetX, y: event.offsetY });
    canvas.onpointerup = canvas.onpointercancel = () => (this.#mouse = undefined);
  }

  /** @param {Ship} own @param {Ship[]} ships @returns {Steering} */
  steer(own, ships) {
    const mouse = this.#mouse && this.#toWorld(this.#mouse);
    const byKeys = this.#keyHeading();
    if (byKeys !== undefined) this.#mouseLeads = false;
    const byMouse = mouse && this.#mouseLeads && distance(own, mouse) > ARRIVED ? angle(own, mouse) : undefined;
    const wanted = byKeys ?? this.#touch.heading ?? byMouse;
    const heading = (this.#heading = wanted ?? this.#heading);

    const fire = Boolean(mouse) || this.#isHeld(KEYS.fire) || this.#touch.isFiring;
    const target = mouse ?? (fire ? nearestRival(own, ships) : undefined);
    return { heading, aim: target ? angle(own, target) : heading, thrust: wanted !== undefined, fire };
  }

  #keyHeading() {
    const [left, right, up, down] = [KEYS.left, KEYS.right, KEYS.up, KEYS.down].map((codes) => Number(this.#isHeld(codes)));
    return left === right && up === down ? undefined : Math.atan2(down - up, right - left);
  }

  /** @param {string[]} codes */
  #isHeld(codes) {
    return codes.some((code) => this.#held.has(code));
  }
}

/** @param {Ship} own @param {Ship[]} ships */
function nearestRival(own, ships) {
  const inRange = ships.filter((ship) => ship !== own && ship.health && distance(own, ship) < AUTO_AIM);
  return inRange.sort((a, b) => distance(own, a) - distance(own, b)).at(0);
}
