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

/** @param {CanvasRenderingContext2D} ctx */
export function drawFloor(ctx) {
  ctx.fillStyle = "#0f1630";
  ctx.fillRect(0, 0, WIDTH, HEIGHT);
  ctx.fillStyle = "#182244";
  for (let x = 0; x <= WIDTH; x += GRID) ctx.fillRect(x, 0, 1, HEIGHT);
  for (let y = 0; y <= HEIGHT; y += GRID) ctx.fillRect(0, y, WIDTH, 1);
  for (const radius of [2 * GRID, 6 * GRID]) ring(ctx, { x: WIDTH / 2, y: HEIGHT / 2 }, radius, "#202d5a", 2);
}

/** @param {CanvasRenderingContext2D} ctx @param {Item} gem @param {number} time */
export function drawGem(ctx, gem, time) {
  const color = colorOf(gem.owner);
  glow(ctx, gem, 26, color);
  drawShape(ctx, gem, Math.sin(time / 300 + gem.id) / 4, color, GEM, GEM_FACET);
}

/** @param {CanvasRenderingContext2D} ctx @param {Item} shot @param {number} angle */
export function drawShot(ctx, shot, angle) {
  const color = colorOf(shot.owner);
  glow(ctx, shot, 18, color);
  line(ctx, shot, along(shot, angle, -34), `${color}60`, 5);
  line(ctx, shot, along(shot, angle, -16), color, 5);
  line(ctx, shot, along(shot, angle, -6), "#fff", 3);
}

/** @param {CanvasRenderingContext2D} ctx @param {Ship} ship @param {(Ship | undefined)[]} past */
export function drawTrail(ctx, ship, past) {
  let from = ship;
  for (const [age, to] of past.toReversed().entries()) {
    if (!to?.health) break;
    const strength = 1 - age / past.length;
    ctx.globalAlpha = 0.3 * strength;
    line(ctx, from, to, colorOf(ship.id), 11 * strength);
    from = to;
  }
  ctx.globalAlpha = 1;
}

/** @param {CanvasRenderingContext2D} ctx @param {Ship} ship @param {{yours: boolean, leads: boolean}} marks */
export function drawShip(ctx, ship, { yours, leads }) {
  const color = colorOf(ship.id);
  glow(ctx, ship, 54, color);
  if (yours) ring(ctx, ship, 28, "#ffffffb0", 2);
  drawShape(ctx, ship, ship.aim, color, HULL, HULL_FACET);
  for (let pip = 0; pip < HEALTH; pip++) {
    ctx.fillStyle = pip < ship.health ? color : "#ffffff28";
    ctx.fillRect(ship.x - 17 + 12 * pip, ship.y + 34, 10, 4);
  }
  ctx.font = `${yours ? "bold " : ""}16px system-ui, sans-serif`;
  ctx.textAlign = "center";
  ctx.fillStyle = yours ? "#fff" : color;
  ctx.fillText(ship.name, ship.x, ship.y < 56 ? ship.y + 56 : ship.y - 36);
  if (leads) drawShape(ctx, { x: ship.x, y: ship.y < 56 ? ship.y + 72 : ship.y - 60 }, 0, colorOf(REFEREE), CROWN, CROWN_FACET);
}

/** Rings that close in on a place, to draw the eye there. @param {CanvasRenderingContext2D} ctx @param {Point} at @param {number} time */
export function drawBeacon(ctx, at, time) {
  for (const phase of [0, 0.5]) {
    const part = (time / 1000 + phase) % 1;
    ctx.globalAlpha = part;
    ring(ctx, at, 30 + 110 * (1 - part), "#fff", 3);
  }
  ctx.globalAlpha = 1;
}

/** @param {CanvasRenderingContext2D} ctx @param {Effect} effect @param {number} age From 0 to 1. */
export function drawEffect(ctx, effect, age) {
  if (age < 0 || age > 1) return;
  ctx.globalAlpha = 1 - age;
  if ("text" in effect) drawPoints(ctx, effect, age);
  else drawBurst(ctx, effect, age);
  ctx.globalAlpha = 1;
}

/** @param {CanvasRenderingContext2D} ctx @param {Points} points @param {number} age */
function drawPoints(ctx, { x, y, text, color }, age) {
  ctx.font = "bold 30px system-ui, sans-serif";
  ctx.textAlign = "center";
  ctx.fillStyle = color;
  ctx.fillText(text, x + (x < WIDTH - 90 ? 50 : -50), Math.max(y, 70) - 45 * age);
}

/** @param {CanvasRenderingContext2D} ctx @param {Burst} burst @param {number} age */
function drawBurst(ctx, burst, age) {
  const radius = burst.size * (1 - (1 - age) ** 3);
  glow(ctx, burst, burst.size, burst.color);
  ring(ctx, burst, radius * 0.6, burst.color, 2);
  for (let spark = 0; spark < burst.size / 5; spark++) {
    const [angle, reach] = [burst.time + spark * 2.4, radius * (0.7 + (spark % 4) / 10)];
    line(ctx, along(burst, angle, reach * 0.82), along(burst, angle, reach), burst.color, 2.5);
  }
}

/**
 * @param {CanvasRenderingContext2D} ctx @param {Point} at @param {number} angle
 * @param {string} color @param {Path2D} body @param {Path2D} facet The part that catches the light.
 */
function drawShape(ctx, at, angle, color, body, facet) {
  ctx.save();
  ctx.translate(at.x, at.y);
  ctx.rotate(angle);
  ctx.fillStyle = color;
  ctx.fill(body);
  ctx.fillStyle = "#ffffff80";
  ctx.fill(facet);
  ctx.restore();
}

/** @param {Point} from @param {number} angle @param {number} distance */
function along({ x, y }, angle, distance) {
  return { x: x + Math.cos(angle) * distance, y: y + Math.sin(angle) * distance };
}

/** @type {(ctx: CanvasRenderingContext2D, at: Point, radius: number, color: string) => void} */
const glow = (ctx, { x, y }, radius, color) => {
  const light = ctx.createRadialGradient(x, y, 0, x, y, radius);
  light.addColorStop(0, `${color}55`);
  light.addColorStop(1, `${color}00`);
  ctx.fillStyle = light;
  ctx.fillRect(x - radius, y - radius, 2 * radius, 2 * radius);
};

/** @type {(ctx: CanvasRenderingContext2D, at: Point, radius: number, color: string, width: number) => void} */
const ring = (ctx, { x, y }, radius, color, width) => {
  [ctx.strokeStyle, ctx.lineWidth] = [color, width];
  ctx.beginPath();
  ctx.arc(x, y, radius, 0, TAU);
  ctx.stroke();
};

/** @type {(ctx: CanvasRenderingContext2D, from: Point, to: Point, color: string, width: number) => void} */
const line = (ctx, from, to, color, width) => {
  [ctx.strokeStyle, ctx.lineWidth] = [color, width];
  ctx.beginPath();
  ctx.moveTo(from.x, from.y);
  ctx.lineTo(to.x, to.y);
  ctx.stroke();
};
