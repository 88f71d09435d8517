// One packet: a line for the list, and its decoded tree beside its bytes.

import { empty, html, span } from "./dom.js";
import { count } from "./format.js";

/** @import { Packet } from "./types.js" */

const ROW_BYTES = 16;
/** A branch with more entries than this, or this deep, starts closed. */
const [OPEN_ENTRIES, OPEN_DEPTH] = [16, 2];

/** @param {unknown} value @returns {value is object} */
const isBranch = (value) => typeof value === "object" && value !== null;

/** @param {unknown} value @returns {string} */
function inline(value) {
  if (Array.isArray(value)) return `[${value.map(inline).join(", ")}]`;
  if (isBranch(value)) return `{${pairs(value)}}`;
  return typeof value === "string" ? `"${value}"` : String(value);
}

/** @param {object} fields */
const pairs = (fields) => Object.entries(fields).map(([key, value]) => `${key}=${inline(value)}`).join(" ");

/** @param {string} hex */
const bytesOf = (hex) => hex.match(/../g) ?? [];

/** @param {string} byte */
function ascii(byte) {
  const code = parseInt(byte, 16);
  return code >= 0x20 && code < 0x7f ? String.fromCharCode(code) : "·";
}

/** Returns a packet's message names and its fields, as text. @param {Packet} packet @returns {[string, string]} */
export function summary({ decoded, error, data }) {
  if (error) return ["malformed", `${error.field}: ${error.problem}`];
  if (!decoded) return ["", data === null ? "withheld" : bytesOf(data).map(ascii).join("")];
  const { protocol, kind, seq, messages } = decoded;
  const fields = [seq === null ? "" : `seq=${seq}`, ...messages.map((message) => pairs(message.fields))];
  return [messages.map(({ name }) => name).join(", ") || `${protocol} ${kind}`, fields.filter(Boolean).join(" ")];
}

/** @param {Packet} packet */
export function dissect(packet) {
  const { from, len, verdict, reason, stage, replaced, error } = packet;
  const outcome = verdict === "pass" ? (replaced ? "as it was before a script changed it" : "passed") : `${verdict}: ${reason}`;
  return [
    html(
      "div",
      { id: "tree", tabindex: 0 },
      html("h3", {}, `From the ${from} · ${outcome}${stage === "pipeline" ? "" : ` · at the ${stage}`}`),
      error && html("p", { class: "problem" }, `${error.field}, at byte ${error.offset}: ${error.problem}`),
      ...tree(packet),
    ),
    html("div", { id: "hex", tabindex: 0 }, html("h3", {}, `${count(len)} ${len === 1 ? "byte" : "bytes"}`), ...dump(packet)),
  ];
}

/** @param {Packet} packet */
function tree({ decoded, error }) {
  if (!decoded) return [!error && empty("Not decoded", "No decoder of this route has read this packet.")];
  const { protocol, messages, ...header } = decoded;
  const known = Object.entries(header).filter(([, value]) => value !== null && inline(value) !== "[]");
  return [branch(protocol, Object.fromEntries(known), 0, !messages.length), ...messages.map(({ name, fields }) => branch(name, fields, 0))];
}

/** @param {string} name @param {unknown} value @param {number} depth @returns {HTMLElement} */
function branch(name, value, depth, open = depth < OPEN_DEPTH) {
  const label = html(depth ? "bdi" : "b", { class: depth > 0 && "dim" }, name);
  const entries = isBranch(value) ? Object.entries(value) : [];
  if (!entries.length) return html("p", {}, label, " ", depth > 0 && html("bdi", { class: typeof value }, inline(value)));

  const preview = (Array.isArray(value) ? `${entries.length} × ` : "") + inline(value).slice(0, 200);
  const details = html("details", { open: open && entries.length <= OPEN_ENTRIES }, html("summary", {}, label, " ", html("bdi", { class: "preview", dir: "ltr" }, preview)));
  for (const [key, inner] of entries) details.append(branch(key, inner, depth + 1));
  return details;
}

/** @param {Packet} packet */
function dump({ data, len, error }) {
  if (data === null) return [empty("The bytes are withheld", "They could show a field that ", html("code", {}, "redact"), " hides.")];
  const bytes = bytesOf(data);
  const rows = Array.from({ length: Math.ceil(bytes.length / ROW_BYTES) }, (_, row) => {
    const start = row * ROW_BYTES;
    /** @param {(byte: string) => string} show */
    const cells = (show) =>
      bytes.slice(start, start + ROW_BYTES).map((byte, index) => html(start + index === error?.offset ? "mark" : "span", { class: byte === "00" && "zero" }, show(byte)));
    return html("p", {}, span("dim", start.toString(16).padStart(4, "0")), span("bytes", ...cells((byte) => `${byte} `)), span("ascii", ...cells(ascii)));
  });
  return [
    ...rows,
    bytes.length < len && html("p", { class: "dim" }, `${count(len - bytes.length)} more bytes are not shown.`),
    error !== null && error.offset >= len && html("p", {}, html("mark", {}, "The packet ends where more was expected.")),
  ];
}
