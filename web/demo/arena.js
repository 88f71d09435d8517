// Draws the arena a little in the past, so that there are two snapshots to move between.

import { HEIGHT, WIDTH, colorOf, drawBeacon, drawEffect, drawFloor, drawGem, drawShip, drawShot, drawTrail } from "./sprites.js";

/**
 * @import { Point, Snapshot } from "./protocol.js"
 * @import { Effect } from "./sprites.js"
 * @typedef {Snapshot & {time: number}} Frame
 */

const [DELAY_MS, EFFECT_MS] = [50, 700];
/** Snapshots kept, which is also the length of a ship's trail. */
const HISTORY = 18;
/** On a screen too small for this scale, the view follows the player's ship. */
const MIN_SCALE = 0.55;

/** @type {<T extends {id: number}>(list: T[], id: number) => T | undefined} */
const find = (list, id) => list.find((other) => other.id === id);

export class Arena {
  /** The player's ship is pointed out during a countdown, and just after it respawns. */
  isCountingDown = false;
  /** @type {Frame[]} */
  #frames = [];
  /** @type {Effect[]} */
  #effects = [];
  #view = { x: 0, y: 0, scale: 1 };
  #ctx;

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    const ctx = canvas.getContext("2d", { alpha: false });
    if (!ctx) throw new Error("this browser cannot draw on a canvas");
    this.#ctx = ctx;
    const animate = () => {
      this.#draw(performance.now() - DELAY_MS);
      requestAnimationFrame(animate);
    };
    animate();
  }

  /** @param {Snapshot} snapshot */
  add(snapshot) {
    const frame = { ...snapshot, time: performance.now() };
    const lasting = this.#effects.filter(({ time }) => frame.time - time < EFFECT_MS + DELAY_MS);
    this.#effects = [...lasting, ...effectsBetween(this.#frames.at(-1) ?? frame, frame)];
    this.#frames = [...this.#frames.slice(1 - HISTORY), frame];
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

    // A ship that respawns appears in its new place, rather than flying there.
    const flying = last.ships.filter((ship) => ship.health);
    const ships = next.ships.map((ship) => between(find(flying, ship.id), ship));
    const yours = find(ships, next.you);
    const topScore = Math.max(1, ...ships.map((ship) => ship.score));
    this.#look(yours ?? { x: 0, y: 0 });
    const ctx = this.#ctx;
    drawFloor(ctx);
    for (const gem of next.gems) drawGem(ctx, gem, time);
    for (const shot of next.shots) {
      const from = find(last.shots, shot.id);
      if (from) drawShot(ctx, between(from, shot), Math.atan2(shot.y - from.y, shot.x - from.x));
    }
    for (const ship of ships.filter(({ health }) => health)) {
      drawTrail(ctx, ship, past.map((frame) => find(frame.ships, ship.id)));
      drawShip(ctx, ship, { yours: ship === yours, leads: ship.score === topScore });
    }
    const hasRespawned = find(this.#frames[0].ships, next.you)?.health === 0;
    if (yours?.health && (this.isCountingDown || hasRespawned)) drawBeacon(ctx, yours, time);
    for (const effect of this.#effects) drawEffect(ctx, effect, (time - effect.time) / EFFECT_MS);
  }

  /** Clears the canvas and points the view at the arena. @param {Point} focus */
  #look(focus) {
    const { canvas } = this.#ctx;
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
    this.#ctx.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.#ctx.fillStyle = "#0a0e1d";
    this.#ctx.fillRect(0, 0, width, height);
    this.#ctx.transform(scale, 0, 0, scale, this.#view.x, this.#view.y);
  }
}

/** @param {Frame} before @param {Frame} after @returns {Generator<Effect>} */
function* effectsBetween(before, after) {
  const { time } = after;
  for (const { id, x, y, owner } of before.gems) {
    if (!find(after.gems, id)) yield { x, y, time, color: colorOf(owner), size: 28 };
  }
  for (const { id, x, y, health, score } of after.ships) {
    const was = find(before.ships, id);
    if (!was) continue;
    const isHit = health < was.health;
    if (isHit) yield { x, y, time, color: colorOf(id), size: health ? 44 : 120 };
    if (id !== after.you) continue;
    if (score > was.score) yield { x, y, time, color: "#ffd166", text: `+${score - was.score}` };
    // A score also falls at the start of a round, which is no loss.
    if (score < was.score && isHit) yield { x, y, time, color: "#ff6b8b", text: `−${was.score - score}` };
  }
}
