// How each thing in the arena looks. Positions are in the world's units.

import { REFEREE } from "./protocol.js";

/**
 * @import { Item, Point, Ship } from "./protocol.js"
 * @typedef {Point & {time: number, color: string, size: number}} Burst
 * @typedef {Point & {time: number, color: string, text: string}} Points A change of the player's score.
 * @typedef {Burst | Points} Effect
 */

export const [WIDTH, HEIGHT] = [960, 720];
const [GRID, HEALTH] = [40, 3];
const TAU = 2 * Math.PI;
const COLORS = ["#ff6b8b", "#60a5fa", "#c084fc", "#a3e635", "#fb923c", "#5eead4", "#f9a8d4", "#e2e8f0"];

const GEM = new Path2D("M0 -11L8 0L0 11L-8 0Z");
const GEM_FACET = new Path2D("M0 -11L0 0L-8 0Z");
const HULL = new Path2D("M22 0L-15 16L-8 0L-15 -16Z");
const HULL_FACET = new Path2D("M22 0L-8 0L-15 -16Z");
const CROWN = new Path2D("M-10 6L-12 -6L-5 0L0 -9L5 0L12 -6L10 6Z");
const CROWN_FACET = new Path2D("M-10 6L-12 -6L-5 0L0 -9V6Z");

/** @param {number} id A ship, or the referee. */
export const colorOf = (id) => (id === REFEREE ? "#ffd166" : COLORS[id % COLORS.length]);

/** @param {CanvasRenderingContext2D} pen */
export function drawFloor(pen) {
  pen.fillStyle = "#0f1630";
  pen.fillRect(0, 0, WIDTH, HEIGHT);
  pen.fillStyle = "#182244";
  for (let x = 0; x <= WIDTH; x += GRID) pen.fillRect(x, 0, 1, HEIGHT);
  for (let y = 0; y <= HEIGHT; y += GRID) pen.fillRect(0, y, WIDTH, 1);
  for (const radius of [2 * GRID, 6 * GRID]) ring(pen, { x: WIDTH / 2, y: HEIGHT / 2 }, radius, "#202d5a", 2);
}

/** @param {CanvasRenderingContext2D} pen @param {Item} gem @param {number} time */
export function drawGem(pen, gem, time) {
  const color = colorOf(gem.owner);
  glow(pen, gem, 26, color);
  drawShape(pen, gem, Math.sin(time / 300 + gem.id) / 4, color, GEM, GEM_FACET);
}

/** @param {CanvasRenderingContext2D} pen @param {Item} shot @param {number} angle */
export function drawShot(pen, shot, angle) {
  const color = colorOf(shot.owner);
  glow(pen, shot, 18, color);
  line(pen, shot, along(shot, angle, -34), `${color}60`, 5);
  line(pen, shot, along(shot, angle, -16), color, 5);
  line(pen, shot, along(shot, angle, -6), "#fff", 3);
}

/** @param {CanvasRenderingContext2D} pen @param {Ship} ship @param {(Ship | undefined)[]} past */
export function drawTrail(pen, ship, past) {
  let from = ship;
  for (const [age, to] of past.toReversed().entries()) {
    if (!to?.health) break;
    const strength = 1 - age / past.length;
    pen.globalAlpha = 0.3 * strength;
    line(pen, from, to, colorOf(ship.id), 11 * strength);
    from = to;
  }
  pen.globalAlpha = 1;
}

/** @param {CanvasRenderingContext2D} pen @param {Ship} ship @param {{yours: boolean, leads: boolean}} marks */
export function drawShip(pen, ship, { yours, leads }) {
  const color = colorOf(ship.id);
  glow(pen, ship, 54, color);
  if (yours) ring(pen, ship, 28, "#ffffffb0", 2);
  drawShape(pen, ship, ship.aim, color, HULL, HULL_FACET);
  for (let pip = 0; pip < HEALTH; pip++) {
    pen.fillStyle = pip < ship.health ? color : "#ffffff28";
    pen.fillRect(ship.x - 17 + 12 * pip, ship.y + 34, 10, 4);
  }
  pen.font = `${yours ? "bold " : ""}16px system-ui, sans-serif`;
  pen.textAlign = "center";
  pen.fillStyle = yours ? "#fff" : color;
  pen.fillText(ship.name, ship.x, ship.y < 56 ? ship.y + 56 : ship.y - 36);
  if (leads) drawShape(pen, { x: ship.x, y: ship.y < 56 ? ship.y + 72 : ship.y - 60 }, 0, colorOf(REFEREE), CROWN, CROWN_FACET);
}

/** Rings that close in on a place, to draw the eye there. @param {CanvasRenderingContext2D} pen @param {Point} at @param {number} time */
export function drawBeacon(pen, at, time) {
  for (const phase of [0, 0.5]) {
    const part = (time / 1000 + phase) % 1;
    pen.globalAlpha = part;
    ring(pen, at, 30 + 110 * (1 - part), "#fff", 3);
  }
  pen.globalAlpha = 1;
}

/** @param {CanvasRenderingContext2D} pen @param {Effect} effect @param {number} age From 0 to 1. */
export function drawEffect(pen, effect, age) {
  if (age < 0 || age > 1) return;
  pen.globalAlpha = 1 - age;
  if ("text" in effect) drawPoints(pen, effect, age);
  else drawBurst(pen, effect, age);
  pen.globalAlpha = 1;
}

/** @param {CanvasRenderingContext2D} pen @param {Points} points @param {number} age */
function drawPoints(pen, { x, y, text, color }, age) {
  pen.font = "bold 30px system-ui, sans-serif";
  pen.textAlign = "center";
  pen.fillStyle = color;
  pen.fillText(text, x + (x < WIDTH - 90 ? 50 : -50), Math.max(y, 70) - 45 * age);
}

/** @param {CanvasRenderingContext2D} pen @param {Burst} burst @param {number} age */
function drawBurst(pen, burst, age) {
  const radius = burst.size * (1 - (1 - age) ** 3);
  glow(pen, burst, burst.size, burst.color);
  ring(pen, burst, radius * 0.6, burst.color, 2);
  for (let spark = 0; spark < burst.size / 5; spark++) {
    const [angle, reach] = [burst.time + spark * 2.4, radius * (0.7 + (spark % 4) / 10)];
    line(pen, along(burst, angle, reach * 0.82), along(burst, angle, reach), burst.color, 2.5);
  }
}

/**
 * @param {CanvasRenderingContext2D} pen @param {Point} at @param {number} angle
 * @param {string} color @param {Path2D} body @param {Path2D} facet The part that catches the light.
 */
function drawShape(pen, at, angle, color, body, facet) {
  pen.save();
  pen.translate(at.x, at.y);
  pen.rotate(angle);
  pen.fillStyle = color;
  pen.fill(body);
  pen.fillStyle = "#ffffff80";
  pen.fill(facet);
  pen.restore();
}

/** @param {Point} from @param {number} angle @param {number} distance */
function along({ x, y }, angle, distance) {
  return { x: x + Math.cos(angle) * distance, y: y + Math.sin(angle) * distance };
}

/** @type {(pen: CanvasRenderingContext2D, at: Point, radius: number, color: string) => void} */
const glow = (pen, { x, y }, radius, color) => {
  const light = pen.createRadialGradient(x, y, 0, x, y, radius);
  light.addColorStop(0, `${color}55`);
  light.addColorStop(1, `${color}00`);
  pen.fillStyle = light;
  pen.fillRect(x - radius, y - radius, 2 * radius, 2 * radius);
};

/** @type {(pen: CanvasRenderingContext2D, at: Point, radius: number, color: string, width: number) => void} */
const ring = (pen, { x, y }, radius, color, width) => {
  [pen.strokeStyle, pen.lineWidth] = [color, width];
  pen.beginPath();
  pen.arc(x, y, radius, 0, TAU);
  pen.stroke();
};

/** @type {(pen: CanvasRenderingContext2D, from: Point, to: Point, color: string, width: number) => void} */
const line = (pen, from, to, color, width) => {
  [pen.strokeStyle, pen.lineWidth] = [color, width];
  pen.beginPath();
  pen.moveTo(from.x, from.y);
  pen.lineTo(to.x, to.y);
  pen.stroke();
};
