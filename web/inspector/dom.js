// Building and refreshing the page. Strings only ever become text nodes and attribute values.

/**
 * @typedef {Node | string | null | undefined | false} Child
 * @typedef {Record<string, string | number | boolean | null | undefined | (() => unknown)>} Attributes
 */

/** Control, invisible and bidirectional characters. Joiners are kept, because emoji and some scripts need them. */
const INVISIBLE = /(?![\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
const IN_USE_MS = 2500;

/** @param {string} text */
export const visible = (text) => text.replace(INVISIBLE, (unseen) => `\\u{${unseen.codePointAt(0)?.toString(16)}}`);

/** @type {<T extends HTMLElement>(id: string, type: new () => T) => T} */
export const element = (id, type) => {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return found;
};

/** @param {string} id */
export const part = (id) => element(id, HTMLElement);

/** @param {Child[]} children */
const nodes = (children) => children.flatMap((child) => (child ? [typeof child === "string" ? new Text(visible(child)) : child] : []));

/** @type {<T extends HTMLElement | SVGElement>(made: T, attributes: Attributes, children: Child[]) => T} */
const fill = (made, attributes, children) => {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.onclick = value;
    else if (value !== null && value !== undefined && value !== false) made.setAttribute(name, visible(String(value)));
  }
  for (const child of nodes(children)) made.append(child);
  return made;
};

/** An element. Its `onclick` may depend only on what it shows and on its key. @param {string} tag @param {Attributes} attributes @param {...Child} children */
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {...Child} children */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} kind @param {...Child} children */
export const span = (kind, ...children) => html("span", { class: kind }, ...children);

/** @param {string} title @param {...Child} hint */
export const empty = (title, ...hint) => html("p", { class: "empty" }, html("b", {}, title), ...hint);

/** Cached, because reading the selection forces a layout. @type {Range | undefined} */
let selection;
document.addEventListener("selectionchange", () => {
  const current = getSelection();
  selection = current?.rangeCount ? current.getRangeAt(0) : undefined;
});

/** @param {Node} node */
const selected = (node) => selection?.collapsed === false && selection.intersectsNode(node);

/**
 * Gives `parent` these children by changing only what differs, so that focus, hover, selection and a
 * click under way all last. Children are matched by `data-key`, or else by position.
 * @param {Element} parent @param {...Child} children
 */
export function patch(parent, ...children) {
  /** @param {Node} node @param {number} index */
  const key = (node, index) => `${node.nodeName} ${(node instanceof Element && node.getAttribute("data-key")) || `#${index}`}`;
  const present = new Map([...parent.childNodes].map((node, index) => [key(node, index), node]));
  const wanted = new Set(nodes(children).map((node, index) => update(present.get(key(node, index)), node)));
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();

  let next = parent.firstChild;
  for (const node of wanted) {
    // Moving an element blurs it, so the others move around the one in focus.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node | undefined} old @param {Node} fresh */
function update(old, fresh) {
  if (!old || old === fresh) return fresh;
  if (old.isEqualNode(fresh)) return old;
  if (old instanceof Element && fresh instanceof Element) {
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    if (old instanceof HTMLElement && fresh instanceof HTMLElement) old.onclick = fresh.onclick;
    patch(old, ...fresh.childNodes);
  } else if (old.nodeValue !== fresh.nodeValue && !selected(old)) {
    old.nodeValue = fresh.nodeValue;
  }
  return old;
}

/** Returns a function that tells whether the user is interacting with `list`. @param {HTMLElement} list */
export function watchUse(list) {
  let until = 0;
  for (const event of ["pointermove", "pointerdown", "keydown"]) {
    list.addEventListener(event, () => (until = performance.now() + IN_USE_MS));
  }
  list.addEventListener("pointerleave", () => (until = 0));
  return () => performance.now() < until || list.matches(":active") || selected(list);
}
