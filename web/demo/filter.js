// Shows the filter's source, and what it does to this player's packets.

import { activate, create, element, setData, write } from "./dom.js";

/** @import { Notice } from "./protocol.js" */

const NOTICE_MS = 2500;
/** Splitting on this leaves plain text, then one place for each of TOKEN_CLASSES, and so on. */
const TOKEN =
  /(--.*)|(".*?")|\b(and|end|function|if|local|not|or|return|then)\b|\b(on_\w+|(?:packet|message|session):\w+|log\.\w+)/;
const TOKEN_CLASSES = ["comment", "string", "keyword", "api"];
/** A paragraph belongs to the rule that it names in its notices. */
const RULE = /tell\(session, "(\w+)"/;

const listing = element("filter", HTMLElement);

/** @param {string} source */
export function showSource(source) {
  const paragraphs = source.trimEnd().split(/\r?\n\r?\n/).map((text) => {
    const paragraph = create("div", ...text.split(TOKEN).map(highlight));
    paragraph.dataset.rule = RULE.exec(text)?.[1] ?? "";
    return paragraph;
  });
  listing.replaceChildren(...paragraphs);
}

/** Shows the notice over the arena, and highlights the rule that sent it. @param {Notice} notice */
export function showNotice({ rule, text }) {
  write("notice-text", text);
  activate(element("notice", HTMLElement), NOTICE_MS);
  const paragraph = [...listing.querySelectorAll("div")].find(({ dataset }) => dataset.rule === rule);
  if (!paragraph) return;
  if (!paragraph.classList.contains("active")) reveal(paragraph);
  activate(paragraph, NOTICE_MS);
}

/** @param {{asked: number, granted: number}} speeds What the page sends, and what reaches the server. */
export function showSpeeds(speeds) {
  setData(speeds);
  for (const [id, speed] of Object.entries(speeds)) {
    write(id, String(speed));
    element(`${id}-bar`, HTMLMeterElement).value = speed;
  }
}

/** `scrollIntoView` would also scroll the page, and take the arena off a phone's screen. @param {HTMLElement} paragraph */
function reveal(paragraph) {
  const [inner, outer] = [paragraph.getBoundingClientRect(), listing.getBoundingClientRect()];
  listing.scrollBy(0, Math.min(inner.top - outer.top, Math.max(0, inner.bottom - outer.bottom)));
}

/** @param {string | undefined} text @param {number} place */
function highlight(text, place) {
  const className = TOKEN_CLASSES[(place % (TOKEN_CLASSES.length + 1)) - 1];
  return text && className ? Object.assign(create("span", text), { className }) : (text ?? "");
}
