// What is shown over the arena: the scores, the way to the goal, the countdown and the result.

import { activate, create, element, setData, write } from "./dom.js";
import { colorOf } from "./sprites.js";

/** @import { Round, Ship, Snapshot } from "./protocol.js" */

const HIT_MS = 150;
const PLACES = new Intl.PluralRules("en", { type: "ordinal" });
/** @type {Record<string, string>} */
const SUFFIXES = { one: "st", two: "nd", few: "rd", other: "th" };

export class Hud {
  /** @type {Round | undefined} */
  #round;
  /** When the round started, if the page saw that. @type {number | undefined} */
  #startedAt;
  /** The quickest win since the page was loaded, in seconds. */
  #best = Infinity;
  /** The text that reports the last win's time. */
  #result = "";
  #health = 0;

  /** @param {Round} round @param {number | undefined} ownId */
  setRound(round, ownId) {
    const last = this.#round;
    this.#round = round;
    if (last?.countdown && !round.countdown) this.#startedAt = performance.now();
    if (round.winner === ownId && last?.winner !== ownId) this.#result = this.#timeWin();
  }

  /** @param {Snapshot} snapshot @param {Ship} own */
  show({ ships }, own) {
    const { x, y, health, score } = own;
    setData({ x, y, health });
    if (health < this.#health) activate(element("damage", HTMLElement), HIT_MS);
    this.#health = health;
    showScores(ships, own);
    if (!this.#round) return;

    write("score", String(score));
    write("goal", String(this.#round.goal));
    element("progress", HTMLMeterElement).value = score / this.#round.goal;
    const { phase, title, detail } = describeRound(this.#round, ships, own);
    setData({ phase });
    write("banner-title", title);
    write("banner-detail", phase === "won" ? this.#result + detail : detail);
  }

  #timeWin() {
    if (this.#startedAt === undefined) return "";
    const seconds = (performance.now() - this.#startedAt) / 1000;
    this.#best = Math.min(this.#best, seconds);
    const record = seconds > this.#best ? `Your best is ${this.#best.toFixed(1)} s.` : "That is your best yet.";
    return `It took ${seconds.toFixed(1)} s. ${record} `;
  }
}

/** @param {Ship[]} ships @param {Ship} own */
function showScores(ships, own) {
  const rows = ships.toSorted((a, b) => b.score - a.score).map(({ id, name, score }) => {
    const row = create("li", create("span", name), create("b", String(score)));
    row.style.color = colorOf(id);
    row.classList.toggle("you", id === own.id);
    return row;
  });
  const list = element("scores", HTMLElement);
  const same = rows.length === list.children.length && rows.every((row, i) => row.isEqualNode(list.children[i]));
  if (!same) list.replaceChildren(...rows);
}

/** @param {Round} round @param {Ship[]} ships @param {Ship} own */
function describeRound({ goal, countdown, winner: winnerId }, ships, own) {
  const winner = ships.find(({ id }) => id === winnerId);
  const next = `Next round in ${countdown}.`;
  if (winner === own) return { phase: "won", title: "You win!", detail: next };
  if (winner) {
    const place = ships.filter(({ score }) => score > own.score).length + 1;
    const detail = `You came ${place}${SUFFIXES[PLACES.select(place)]}. ${next}`;
    return { phase: "lost", title: `${winner.name} wins`, detail };
  }
  if (countdown) return { phase: "countdown", title: String(countdown), detail: `First to ${goal} gems wins.` };
  // A ship whose first input has yet to reach the server has no health either, and no speed.
  if (!own.health && own.speed) return { phase: "wrecked", title: "Shot down", detail: "You will be back in a moment." };
  return { phase: "playing", title: "", detail: "" };
}
