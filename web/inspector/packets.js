// The live list of a session's packets. The proxy keeps packets only while this asks for them.

import { exactIntegers, explain, get, hasStatus } from "./api.js";
import { dissect, summary } from "./dissect.js";
import { element, empty, html, part, patch, span, watchUse } from "./dom.js";
import { count, local } from "./format.js";
import { poll } from "./poll.js";

/**
 * @import { Packet } from "./types.js"
 * @typedef {{ key: number, packet: Packet, text?: string, row?: HTMLElement }} Entry
 */

const MAX_KEPT = 2000;
const MAX_SHOWN = 200;

/** Returns a function that sets whether the session is live. @param {AbortSignal} signal @param {string} id */
export function showPackets(signal, id) {
  const [list, pause] = [part("packets"), element("pause", HTMLButtonElement)];
  const [sender, verdict, text] = [element("sender", HTMLSelectElement), element("verdict", HTMLSelectElement), element("text", HTMLInputElement)];
  const inUse = watchUse(list);
  /** @type {Entry[]} */
  let kept = [];
  /** @type {Entry[]} */
  let shown = [];
  /** @type {Entry | undefined} */
  let opened;
  /** @type {number | undefined} */
  let after;
  let [seen, missed, paused, live, refusal] = [0, 0, false, false, ""];

  /** @param {Entry} entry */
  function matches(entry) {
    const { packet } = entry;
    if (sender.value && packet.from !== sender.value) return false;
    if (verdict.value && packet.verdict !== verdict.value && !(verdict.value === "replaced" && packet.replaced)) return false;
    const wanted = text.value.trim().toLowerCase();
    if (!wanted) return true;
    entry.text ??= `${summary(packet).join(" ")} ${packet.reason ?? ""} ${packet.room_port === null ? "" : packet.server}`.toLowerCase();
    return entry.text.includes(wanted) || Boolean(packet.data?.includes(wanted.replaceAll(" ", "")));
  }

  function draw() {
    shown = kept.filter(matches).slice(-MAX_SHOWN);
    const rows = shown.map((entry) => (entry.row ??= row(entry, () => open(entry))));
    patch(list, ...rows, !rows.length && nothing(kept.length > 0, live));
    if (!paused) list.scrollTop = list.scrollHeight;
    mark();
  }

  function mark() {
    // The list has one tab stop, and the arrow keys move within it.
    const stop = opened && shown.includes(opened) ? opened : shown.at(-1);
    for (const entry of shown) {
      entry.row?.setAttribute("tabindex", entry === stop ? "0" : "-1");
      entry.row?.setAttribute("aria-pressed", String(entry === opened));
    }
    patch(pause, paused ? "Resume" : "Pause");
    pause.classList.toggle("primary", paused && live);
    const notes = [paused && live && "Paused", seen && `${count(shown.length)} of ${count(seen)} seen`, missed && `${count(missed)} missed`];
    patch(part("packet-count"), refusal ? span("bad", refusal) : notes.filter(Boolean).join(" · "));
  }

  /** @param {Entry | undefined} entry */
  function open(entry) {
    [opened, paused] = [entry, entry !== undefined];
    part("packet").replaceChildren(...(entry ? [...dissect(entry.packet), html("button", { id: "dismiss", "aria-label": "Close the packet", onclick: dismiss }, "×")] : []));
    mark();
    entry?.row?.focus();
    if (entry) part("packet").scrollIntoView({ block: "nearest" });
    entry?.row?.scrollIntoView({ block: "nearest" });
  }

  function dismiss() {
    const row = opened?.row;
    open(undefined);
    row?.focus({ preventScroll: true });
    draw();
    refresh();
  }

  const refresh = poll(signal, 400, async () => {
    if (paused || !live) return;
    /** @type {{ next: number, missed: number, packets: Packet[] } | undefined} */
    const answer = await get(`sessions/${id}/packets${after === undefined ? "" : `?after=${after}`}`, signal, exactIntegers).catch((error) => {
      if (!hasStatus(error, 404) && !hasStatus(error, 409)) throw error;
      refusal = explain(error);
    });
    if (!answer) return mark();
    refusal = "";
    if (paused) return;
    if (after !== undefined) missed += answer.missed;
    after = answer.next;
    kept = [...kept, ...answer.packets.map((packet) => ({ key: ++seen, packet }))].slice(-MAX_KEPT);
    if (!shown.length || !inUse()) draw();
  });

  pause.onclick = () => {
    if (paused) open(undefined);
    else paused = true;
    draw();
    refresh();
  };
  part("traffic").onkeydown = ({ key, target }) => void (key === "Escape" && opened && target !== text && dismiss());
  list.onscroll = () => {
    if (paused || list.scrollHeight - list.scrollTop - list.clientHeight < 40 || !inUse()) return;
    paused = true;
    mark();
  };
  list.onkeydown = (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const next = shown[shown.findIndex(({ row }) => row === document.activeElement) + step];
    if (next) open(next);
  };
  part("packet-filters").oninput = draw;

  return (/** @type {boolean} */ now) => {
    const changed = now !== live;
    [live, pause.disabled] = [now, !now];
    if (changed || !kept.length) draw();
    if (changed) refresh();
  };
}

/** @param {Entry} entry @param {() => void} onclick */
function row({ key, packet }, onclick) {
  const [names, fields] = summary(packet);
  const outcome = packet.verdict === "pass" ? packet.replaced && span("chip poor", "replaced") : span(packet.verdict === "answer" ? "chip" : "chip bad", `${packet.verdict} ${packet.reason ?? ""}`);
  return html(
    "button",
    { "data-key": key, class: packet.verdict, onclick },
    span("dim", local(packet.time).slice(11)),
    span(packet.from, packet.from === "client" ? "client →" : "← server"),
    span("dim length", `${packet.len} B`),
    span("summary", ends(packet), html("b", {}, names), " ", html("bdi", { class: "dim", dir: "ltr" }, fields.slice(0, 200))),
    outcome,
  );
}

/** In a room, the member's own port and the other end. @param {Packet} packet */
const ends = ({ room_port: port, from, server }) => port !== null && span("ends", `:${port} ${from === "client" ? "→" : "←"} ${server}`);

/** @param {boolean} filtered @param {boolean} live */
function nothing(filtered, live) {
  if (filtered) return empty("No packet matches", `The filter looks at the newest ${count(MAX_KEPT)}.`);
  if (live) return empty("Waiting for packets", "They show from the moment that this page is opened.");
  return empty("This session has closed", "Its packets are in the capture, if its route has one.");
}
