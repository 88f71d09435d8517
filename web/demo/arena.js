// Draws the arena a little in the past, so that there are two snapshots to move between.

import { REFEREE } from "./protocol.js";

/**
 * @import { Item, Point, Ship, Snapshot } from "./protocol.js"
 * @typedef {Snapshot & {time: number}} Frame
 * @typedef {Point & {time: number, color: string, size: number}} Burst
 */

const [WIDTH, HEIGHT, GRID, HEALTH] = [960, 720, 40, 3];
const [DELAY_MS, BURST_MS] = [50, 600];
/** Snapshots kept, which is also the length of a ship's trail. */
const HISTORY = 18;
/** On a screen too small for this scale, the view follows the player's ship. */
const MIN_SCALE = 0.65;
const TAU = 2 * Math.PI;
const COLORS = ["#ff6b8b", "#60a5fa", "#c084fc", "#a3e635", "#fb923c", "#5eead4", "#f9a8d4", "#e2e8f0"];

/** @param {number} id A ship, or the referee. */
export const colorOf = (id) => (id === REFEREE ? "#ffd166" : COLORS[id % COLORS.length]);

/** @type {<T extends {id: number}>(list: T[], id: number) => T | undefined} */
const find = (list, id) => list.find((other) => other.id === id);

export class Arena {
  /** @type {Frame[]} */
  #frames = [];
  /** @type {Burst[]} */
  #bursts = [];
  #view = { x: 0, y: 0, scale: 1 };
  #pen;

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    const pen = canvas.getContext("2d", { alpha: false });
    if (!pen) throw new Error("this browser cannot draw on a canvas");
    this.#pen = pen;
    const animate = () => {
      this.#draw(performance.now() - DELAY_MS);
      requestAnimationFrame(animate);
    };
    animate();
  }

  /** @param {Snapshot} snapshot */
  add(snapshot) {
    const [time, before] = [performance.now(), this.#frames.at(-1) ?? snapshot];
    this.#frames = [...this.#frames.slice(1 - HISTORY), { ...snapshot, time }];
    this.#bursts = this.#bursts.filter((burst) => time - burst.time < BURST_MS + DELAY_MS);
    for (const { id, x, y, health } of snapshot.ships) {
      if (health >= (find(before.ships, id)?.health ?? 0)) continue;
      this.#bursts.push({ x, y, time, color: colorOf(id), size: health ? 44 : 120 });
    }
    for (const { id, x, y, owner } of before.gems) {
      if (!find(snapshot.gems, id)) this.#bursts.push({ x, y, time, color: colorOf(owner), size: 28 });
    }
  }

  /** @param {Point} onCanvas In CSS pixels. */
  toWorld({ x, y }) {
    const view = this.#view;
    return { x: (x - view.x) / view.scale, y: (y - view.y) / view.scale };
  }

  /** @param {number} time */
  #draw(time) {
    const next = this.#frames.find((frame) => frame.time > time) ?? this.#frames.at(-1);
    if (!next) return;
    const past = this.#frames.filter((frame) => frame.time <= time);
    const last = past.at(-1) ?? next;
    const part = last === next ? 1 : (time - last.time) / (next.time - last.time);
    /** @type {<T extends Point>(from: Point | undefined, to: T) => T} */
    const between = (from, to) =>
      from ? { ...to, x: from.x + (to.x - from.x) * part, y: from.y + (to.y - from.y) * part } : to;

    // A ship that comes back appears in its new place, rather than flying there.
    const flying = last.ships.filter((ship) => ship.health);
    const ships = next.ships.map((ship) => between(find(flying, ship.id), ship));
    this.#look(find(ships, next.you) ?? { x: 0, y: 0 });
    const pen = this.#pen;
    drawFloor(pen);
    for (const gem of next.gems) drawGem(pen, gem, time);
    for (const shot of next.shots) {
      const from = find(last.shots, shot.id);
      if (from) drawShot(pen, between(from, shot), Math.atan2(shot.y - from.y, shot.x - from.x));
    }
    for (const ship of ships.filter(({ health }) => health)) {
      drawTrail(pen, ship, past.map((frame) => find(frame.ships, ship.id)));
      drawShip(pen, ship, ship.id === next.you);
    }
    for (const burst of this.#bursts) drawBurst(pen, burst, (time - burst.time) / BURST_MS);
  }

  /** Clears the canvas and points the view at the arena. @param {Point} focus */
  #look(focus) {
    const { canvas } = this.#pen;
    const { clientWidth: width, clientHeight: height } = canvas;
    const pixels = [width, height].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== pixels[0] || canvas.height !== pixels[1]) [canvas.width, canvas.height] = pixels;
    const scale = Math.max(MIN_SCALE, Math.min(width / WIDTH, height / HEIGHT));
    /** @type {(screen: number, world: number, at: number) => number} */
    const offset = (screen, world, at) => {
      const spare = screen - world * scale;
      return spare >= 0 ? spare / 2 : Math.min(0, Math.max(spare, screen / 2 - at * scale));
    };
    this.#view = { x: offset(width, WIDTH, focus.x), y: offset(height, HEIGHT, focus.y), scale };
    this.#pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.#pen.fillStyle = "#0a0e1d";
    this.#pen.fillRect(0, 0, width, height);
    this.#pen.transform(scale, 0, 0, scale, this.#view.x, this.#view.y);
  }
}

const GEM = new Path2D("M0 -11L8 0L0 11L-8 0Z");
const GEM_FACET = new Path2D("M0 -11L0 0L-8 0Z");
const HULL = new Path2D("M22 0L-15 16L-8 0L-15 -16Z");
const HULL_FACET = new Path2D("M22 0L-8 0L-15 -16Z");

/** @param {CanvasRenderingContext2D} pen */
function drawFloor(pen) {
  pen.fillStyle = "#0f1630";
  pen.fillRect(0, 0, WIDTH, HEIGHT);
  pen.fillStyle = "#182244";
  for (let x = 0; x <= WIDTH; x += GRID) pen.fillRect(x, 0, 1, HEIGHT);
  for (let y = 0; y <= HEIGHT; y += GRID) pen.fillRect(0, y, WIDTH, 1);
  for (const radius of [2 * GRID, 6 * GRID]) ring(pen, { x: WIDTH / 2, y: HEIGHT / 2 }, radius, "#202d5a", 2);
}

/** @param {CanvasRenderingContext2D} pen @param {Item} gem @param {number} time */
function drawGem(pen, gem, time) {
  const color = colorOf(gem.owner);
  glow(pen, gem, 26, color);
  drawShape(pen, gem, Math.sin(time / 300 + gem.id) / 4, color, GEM, GEM_FACET);
}

/** @param {CanvasRenderingContext2D} pen @param {Item} shot @param {number} angle */
function drawShot(pen, shot, angle) {
  const color = colorOf(shot.owner);
  glow(pen, shot, 18, color);
  line(pen, shot, along(shot, angle, -34), `${color}60`, 5);
  line(pen, shot, along(shot, angle, -16), color, 5);
  line(pen, shot, along(shot, angle, -6), "#fff", 3);
}

/** @param {CanvasRenderingContext2D} pen @param {Ship} ship @param {(Ship | undefined)[]} past */
function drawTrail(pen, ship, past) {
  let from = ship;
  for (const [age, to] of past.toReversed().entries()) {
    if (!to?.health) break;
    const strength = 1 - age / HISTORY;
    pen.globalAlpha = 0.3 * strength;
    line(pen, from, to, colorOf(ship.id), 11 * strength);
    from = to;
  }
  pen.globalAlpha = 1;
}

/** @param {CanvasRenderingContext2D} pen @param {Ship} ship @param {boolean} yours */
function drawShip(pen, ship, yours) {
  const color = colorOf(ship.id);
  glow(pen, ship, 54, color);
  if (yours) ring(pen, ship, 28, "#ffffffb0", 2);
  drawShape(pen, ship, ship.aim, color, HULL, HULL_FACET);
  for (let pip = 0; pip < HEALTH; pip++) {
    pen.fillStyle = pip < ship.health ? color : "#ffffff28";
    pen.fillRect(ship.x - 17 + 12 * pip, ship.y + 34, 10, 4);
  }
  pen.font = `${yours ? "bold " : ""}14px system-ui, sans-serif`;
  pen.textAlign = "center";
  pen.fillStyle = yours ? "#fff" : color;
  pen.fillText(ship.name, ship.x, ship.y < 56 ? ship.y + 56 : ship.y - 36);
}

/** @param {CanvasRenderingContext2D} pen @param {Burst} burst @param {number} age From 0 to 1. */
function drawBurst(pen, burst, age) {
  if (age < 0 || age > 1) return;
  const radius = burst.size * (1 - (1 - age) ** 3);
  pen.globalAlpha = 1 - age;
  glow(pen, burst, burst.size, burst.color);
  ring(pen, burst, radius * 0.6, burst.color, 2);
  for (let spark = 0; spark < burst.size / 5; spark++) {
    const [angle, reach] = [burst.time + spark * 2.4, radius * (0.7 + (spark % 4) / 10)];
    line(pen, along(burst, angle, reach * 0.82), along(burst, angle, reach), burst.color, 2.5);
  }
  pen.globalAlpha = 1;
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
