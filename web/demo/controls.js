// Turns the keyboard, the mouse and touch into steering.

/** @import { Point, Steering } from "./protocol.js" */

/** A ship this near the pointer has arrived. */
const ARRIVED = 24;
const KEYS = {
  left: ["KeyA", "ArrowLeft"],
  right: ["KeyD", "ArrowRight"],
  up: ["KeyW", "ArrowUp"],
  down: ["KeyS", "ArrowDown"],
  fire: ["Space"],
};

/**
 * A held pointer aims and fires. It also leads the ship, until the player takes to the keys.
 * @param {HTMLCanvasElement} canvas
 * @param {HTMLInputElement} chat Keys typed here do not steer.
 * @param {(onCanvas: Point) => Point} toWorld
 * @returns {(ship: Point) => Steering}
 */
export function listen(canvas, chat, toWorld) {
  /** @type {Set<string>} */
  const held = new Set();
  /** @type {Point | undefined} */
  let pointer;
  let [pointerLeads, heading, aim] = [true, 0, 0];

  addEventListener("keydown", (event) => {
    if (event.target === chat || event.ctrlKey || event.metaKey || event.altKey) return;
    if (!Object.values(KEYS).flat().includes(event.code)) return;
    event.preventDefault();
    held.add(event.code);
  });
  addEventListener("keyup", (event) => held.delete(event.code));
  addEventListener("blur", () => held.clear());
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointer = { x: event.offsetX, y: event.offsetY };
    pointerLeads ||= event.pointerType === "touch";
  };
  canvas.onpointermove = (event) => (pointer &&= { x: event.offsetX, y: event.offsetY });
  canvas.onpointerup = canvas.onpointercancel = () => (pointer = undefined);

  /** @param {string[]} codes */
  const down = (codes) => Number(codes.some((code) => held.has(code)));

  return (ship) => {
    const [dx, dy] = [down(KEYS.right) - down(KEYS.left), down(KEYS.down) - down(KEYS.up)];
    let thrust = dx !== 0 || dy !== 0;
    if (thrust) {
      aim = heading = Math.atan2(dy, dx);
      pointerLeads = false;
    }
    if (pointer) {
      const { x, y } = toWorld(pointer);
      aim = Math.atan2(y - ship.y, x - ship.x);
      if (pointerLeads) [heading, thrust] = [aim, Math.hypot(x - ship.x, y - ship.y) > ARRIVED];
    }
    return { heading, aim, thrust, fire: Boolean(pointer || down(KEYS.fire)) };
  };
}
