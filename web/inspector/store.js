// The store view: lists, sets and deletes the keys that scripts use.

import { ApiError, exactIntegers, get, now, request } from "./api.js";
import { element, empty, html, part, patch, span } from "./dom.js";
import { duration } from "./format.js";
import { poll } from "./poll.js";
import { attempt, dialog } from "./status.js";

/** @import { StoreEntry } from "./types.js" */

/** @param {AbortSignal} signal @param {URLSearchParams} query */
export function showStore(signal, query) {
  const prefix = element("prefix", HTMLInputElement);
  const [previous, next] = [element("previous", HTMLButtonElement), element("next", HTMLButtonElement)];
  /** Where each page up to the shown one starts. */
  let starts = [""];
  let following = "";
  prefix.value = query.get("prefix") ?? "";

  const refresh = poll(signal, 2000, async () => {
    const wanted = new URLSearchParams({ prefix: prefix.value, from: starts.at(-1) ?? "", limit: "50" });
    /** @type {{ entries: StoreEntry[], next: string | null }} */
    const page = await get(`store?${wanted}`, signal, exactIntegers);
    following = page.next ?? "";
    [previous.disabled, next.disabled] = [starts.length === 1, !following];
    patch(part("entries"), ...page.entries.map((entry) => row(entry, edit, refresh)));
    const none = prefix.value ? empty("No key starts with this") : empty("No keys", "Scripts set them with ", html("code", {}, "store.set"), ".");
    patch(part("no-entries"), !page.entries.length && none);
  });
  const edit = setUpEditor(refresh);

  /** @param {string[]} pages */
  function turnTo(pages) {
    starts = pages;
    previous.disabled = next.disabled = true;
    refresh();
  }

  prefix.oninput = () => {
    history.replaceState(null, "", `#/store?${new URLSearchParams({ prefix: prefix.value })}`);
    turnTo([""]);
  };
  previous.onclick = () => turnTo(starts.slice(0, -1));
  next.onclick = () => turnTo([...starts, following]);
  part("new-key").onclick = () => edit();
}

/** @param {StoreEntry} entry @param {(entry: StoreEntry) => void} edit @param {() => void} refresh */
function row(entry, edit, refresh) {
  const [key, value, left] = [label(entry), String(entry.value), secondsLeft(entry)];
  const remove = () => attempt(async () => request("DELETE", path(entry)), `Deleted ${key}.`).then(refresh);
  return html(
    "tr",
    { "data-key": entry.key_hex ?? `=${entry.key}` },
    html("td", { class: "mono", title: key }, key),
    html("td", { class: "mono", title: value }, value),
    html("td", { class: "dim" }, entry.type),
    html("td", {}, left ? duration(left) : span("dim", "never")),
    html("td", {}, html("button", { onclick: () => edit(entry) }, "Edit…"), " ", html("button", { class: "danger", onclick: remove }, "Delete")),
  );
}

/** Returns a function that opens the dialog for an entry, or for a new key. @param {() => void} refresh */
function setUpEditor(refresh) {
  const [key, value, ttl] = ["key", "value", "ttl"].map((name) => element(`entry-${name}`, HTMLInputElement));
  const type = element("entry-type", HTMLSelectElement);
  /** @type {StoreEntry | undefined} */
  let edited;

  const open = dialog("entry", refresh, async () => {
    const body = { value: value.value, type: type.value, ttl: ttl.value ? Number(ttl.value) : undefined };
    const response = await request("PUT", path(edited ?? { key: key.value }), { body });
    return `Set ${key.value} (${(await response.json()).type}).`;
  });

  return (/** @type {StoreEntry | undefined} */ entry = undefined) => {
    open();
    edited = entry;
    key.readOnly = Boolean(entry);
    if (!entry) return;
    const text = String(entry.value);
    [key.value, ttl.value] = [label(entry), String(secondsLeft(entry) ?? "")];
    // An input would drop line breaks.
    [value.value, type.value] = /[\r\n]/.test(text) ? [hex(text), "hex"] : [text, entry.type];
    value.select();
    value.focus();
  };
}

/** @param {StoreEntry} entry */
const label = ({ key, key_hex: bytes }) => (bytes ? `<${bytes}>` : key);

/** @param {{ key: string, key_hex?: string }} entry */
function path({ key, key_hex: bytes }) {
  // A browser resolves these in a URL, even if they are encoded, and would name another key.
  if (key === "." || key === "..") throw new ApiError(400, "A browser cannot name this key. Use `tollbridge store`.");
  return `store/${bytes?.replace(/../g, "%$&") ?? encodeURIComponent(key)}`;
}

/** @param {StoreEntry} entry */
const secondsLeft = ({ expires }) => (expires === null ? null : Math.max(1, Math.round((Date.parse(expires) - now()) / 1000)));

/** @param {string} text */
const hex = (text) => [...new TextEncoder().encode(text)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
