// Helpers for the document. They set strings only as text, because many come from the network.

import { truncate } from "./protocol.js";

/** @type {<T extends HTMLElement>(id: string, type: new () => T) => T} */
export const element = (id, type) => {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return found;
};

/** @param {string} tag @param {...(string | Node)} children */
export function create(tag, ...children) {
  const created = document.createElement(tag);
  created.append(...children);
  return created;
}

/** Leaves the same text alone, so that a screen reader does not repeat it. @param {string} id @param {string} text */
export function write(id, text) {
  const target = element(id, HTMLElement);
  if (target.textContent !== text) target.textContent = text;
}

/** Sets `data-` attributes of the body, which the style sheet selects on. @param {Record<string, string | number | boolean>} values */
export function setData(values) {
  const { dataset } = document.body;
  for (const [name, value] of Object.entries(values)) {
    if (dataset[name] !== String(value)) dataset[name] = String(value);
  }
}

/** @type {WeakMap<HTMLElement, number>} */
const timers = new WeakMap();

/** Gives an element the class `active` for a while. @param {HTMLElement} target @param {number} ms */
export function activate(target, ms) {
  clearTimeout(timers.get(target));
  target.classList.add("active");
  timers.set(target, setTimeout(() => target.classList.remove("active"), ms));
}

/** Does what `maxlength` does, but counts bytes of UTF-8. @param {HTMLInputElement} box @param {number} max */
export function limitBytes(box, max) {
  const limit = () => {
    if (truncate(box.value, max) === box.value) return;
    const caret = box.selectionEnd ?? box.value.length;
    const after = truncate(box.value.slice(caret), max);
    const before = truncate(box.value.slice(0, caret), max - new TextEncoder().encode(after).length);
    box.value = before + after;
    box.setSelectionRange(before.length, before.length);
  };
  // Changing the value would interrupt an input method.
  box.addEventListener("input", (event) => (event instanceof InputEvent && event.isComposing) || limit());
  box.addEventListener("compositionend", limit);
}
