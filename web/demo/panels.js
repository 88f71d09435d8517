// Everything on the page but the arena. What comes from the network is only ever set as text.

import { colorOf } from "./arena.js";

/**
 * @import { Meters, State } from "./link.js"
 * @import { Chat, Ship, Snapshot } from "./protocol.js"
 */

const CHAT_LINES = 5;
const STATUS = {
  waiting: "Waiting for the game server. The arena may be full.",
  playing: "",
  disconnected: "Disconnected from Tollbridge. Reconnecting…",
};
/** Splitting on this leaves plain text, then one place for each of TOKEN_CLASSES, and so on. */
const TOKEN =
  /(--.*)|(".*?")|\b(and|end|function|if|local|not|or|return|then)\b|\b(on_\w+|(?:packet|message|session):\w+|log\.\w+)/;
const TOKEN_CLASSES = ["comment", "string", "keyword", "api"];

const { dataset } = document.body;

/** @type {<T extends HTMLElement>(id: string, type: new () => T) => T} */
export const element = (id, type) => {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return found;
};

/** @param {string} tag @param {...(string | Node)} children */
function create(tag, ...children) {
  const created = document.createElement(tag);
  created.append(...children);
  return created;
}

/** @param {string} id @param {string} text */
function write(id, text) {
  const target = element(id, HTMLElement);
  if (target.textContent !== text) target.textContent = text;
}

/** @param {State} state */
export function showState(state) {
  dataset.connected = String(state === "playing");
  write("status", STATUS[state]);
}

/** @param {Meters} meters */
export function showMeters({ ping, sent, received }) {
  write("ping", ping?.toFixed(1) ?? "–");
  write("sent", sent.toFixed());
  write("received", received.toFixed());
}

/** @param {Ship} ship The player's own. @param {number} asked The speed that the page sends. */
export function showShip({ x, y, health, speed: granted }, asked) {
  Object.assign(dataset, { x, y, health, asked, granted, clamped: granted > 0 && granted < asked });
  for (const [id, speed] of Object.entries({ asked, granted })) {
    write(id, String(speed));
    element(`${id}-bar`, HTMLMeterElement).value = speed;
  }
}

/** @param {Snapshot} snapshot */
export function showScores({ ships, you }) {
  const rows = ships.toSorted((a, b) => b.score - a.score).map(({ id, name, score }) => {
    const row = create("li", create("span", name), create("b", String(score)));
    row.style.color = colorOf(id);
    row.classList.toggle("you", id === you);
    return row;
  });
  const list = element("scores", HTMLElement);
  const same = rows.length === list.children.length && rows.every((row, i) => row.isEqualNode(list.children[i]));
  if (!same) list.replaceChildren(...rows);
}

/** @param {Chat} chat */
export function showChat({ author, name, text }) {
  const [list, who] = [element("chat", HTMLElement), create("b", name)];
  who.style.color = colorOf(author);
  list.append(create("li", who, create("span", text)));
  if (list.children.length > CHAT_LINES) list.firstElementChild?.remove();
  dataset.masked = String(text.includes("****"));
}

/** Shows the script, marking the paragraphs that light up as they act. @param {string} source */
export function showFilter(source) {
  const paragraphs = source.trimEnd().split(/\r?\n\r?\n/).map((text) => {
    const paragraph = create("div", ...text.split(TOKEN).map(highlight));
    paragraph.classList.toggle("clamp", text.includes('kind == "Input"'));
    paragraph.classList.toggle("mask", text.includes('kind == "Say"'));
    return paragraph;
  });
  element("filter", HTMLElement).replaceChildren(...paragraphs);
}

/** @param {string | undefined} text @param {number} place */
function highlight(text, place) {
  const className = TOKEN_CLASSES[(place % (TOKEN_CLASSES.length + 1)) - 1];
  return text && className ? Object.assign(create("span", text), { className }) : (text ?? "");
}
