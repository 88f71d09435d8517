// The view of one session: its details, link charts and packets.

import { liftImpairment, setUpActions } from "./actions.js";
import { get, hasStatus } from "./api.js";
import { showCharts } from "./charts.js";
import { empty, html, part, patch, span } from "./dom.js";
import { SIDES, age, count, lossGrade, millis, moment, percent, pingGrade, size } from "./format.js";
import { showPackets } from "./packets.js";
import { poll } from "./poll.js";
import { badges, tally } from "./widgets.js";

/**
 * @import { Child } from "./dom.js"
 * @import { Detail, Impair, Sample, Side } from "./types.js"
 */

/** Past this many, all samples are fetched again, because the proxy merges old ones. */
const MAX_SAMPLES = 3600;

/** @param {AbortSignal} signal @param {string} id @param {number} at A time to mark in the charts, or NaN. */
export function showSession(signal, id, at) {
  /** @type {Sample[]} */
  let samples = [];
  let gone = false;

  /** @param {unknown} error */
  function showMissing(error) {
    if (!hasStatus(error, 404)) throw error;
    gone = true;
    updatePackets(false);
    part("session").hidden = true;
    for (const dialog of part("view").querySelectorAll("dialog")) dialog.close();
    const hint = "The proxy keeps only the newest closed sessions, and needs an access log to keep them over a restart. ";
    patch(part("missing"), empty(`There is no session ${id}`, hint, html("a", { href: "#/sessions?state=all" }, "See all sessions")));
  }

  const refresh = poll(signal, 1000, async () => {
    // Keeps polling after the session is gone, to notice when the proxy stops.
    if (gone) return void (await get("sessions?limit=0", signal));
    const known = samples.length < MAX_SAMPLES ? samples : [];
    const since = known.at(-1)?.time;
    /** @type {Detail | undefined} */
    const fresh = await get(`sessions/${id}${since ? `?${new URLSearchParams({ since })}` : ""}`, signal).catch(showMissing);
    if (!fresh) return;

    const over = fresh.closed !== null;
    samples = [...known, ...fresh.samples];
    part("session").hidden = false;
    patch(part("who"), html("bdi", { title: fresh.tags.name }, fresh.tags.name || `Session ${id}`));
    patch(part("state"), fresh.tags.name && span("dim", `Session ${id}`), !over && span("chip live", "live"), ...badges(fresh));
    patch(part("facts"), ...facts(fresh, samples, () => liftImpairment(id).then(refresh)));
    updateActions(fresh);
    updateCharts(fresh, samples);
    updatePackets(!over);
  });
  const updateActions = setUpActions(refresh);
  const updateCharts = showCharts(signal, at);
  const updatePackets = showPackets(signal, id);
}

/** @param {Detail} session @param {Sample[]} samples @param {() => unknown} lift */
function facts(session, samples, lift) {
  const { impair, closed } = session;
  return [
    group("Connection", [
      ["Client", session.client],
      ["Server", session.server],
      ["Route", `${session.route} (${session.transport})`],
      ["Path", session.path],
      ["Origin", session.origin],
      ["Opened", moment(session.opened)],
      ["Closed", closed && moment(closed)],
      ["Length", age(session)],
    ]),
    room(session),
    impair && group("Impairment", conditions(impair), !closed && html("button", { id: "lift", onclick: lift }, "Lift")),
    totals(session),
    tally("Dropped packets", session.drops.map(({ from, reason, count }) => ({ reason, count, note: `from the ${from}` }))),
    group("Tags", Object.entries(session.tags)),
    group("Query", Object.entries(session.query ?? {})),
  ];
}

/** @param {Detail} session */
function room({ route, room: id, room_ip: address, closed }) {
  if (!id) return null;
  // A room ends with its last member, and its sessions are kept for longer.
  const href = closed ? `#/sessions?${new URLSearchParams({ state: "all", route, room: id })}` : `#/rooms?${new URLSearchParams({ route, room: id })}`;
  return group("Room", [["Id", id], ["Address", address]], html("a", { id: "members", href }, closed ? "Sessions" : "Members"));
}

/** @param {string} title @param {[string, string | null][]} entries @param {Child} [action] */
function group(title, entries, action) {
  const rows = entries.flatMap(([key, value]) => (value === null ? [] : [html("dt", { title: key }, key), html("dd", {}, html("bdi", {}, value))]));
  return (rows.length > 0 || action) && html("div", { "data-key": title }, html("h3", {}, title, action), html("dl", {}, ...rows));
}

/** @param {Impair} impair @returns {[string, string | null][]} */
function conditions(impair) {
  if (impair.trace) return [["Both", "a link trace"]];
  /** @param {Side} side */
  const words = (side) => Object.entries(impair[side] ?? {}).map((entry) => entry.join("\u00a0")).join(", ") || null;
  return [["Client", words("client")], ["Server", words("server")], ["Seed", impair.seed?.toString() ?? null]];
}

/** @param {Detail} session */
function totals({ link, packets, bytes, closed }) {
  /** @param {number | null} loss */
  const graded = (loss) => span(lossGrade(loss), percent(loss));
  /** @param {string} title @param {(side: Side) => Child} cell */
  const row = (title, cell) => html("tr", {}, html("th", { scope: "row" }, title), ...SIDES.map((side) => html("td", {}, cell(side))));
  return html(
    "div",
    { "data-key": "totals" },
    html(
      "table",
      {},
      html("tr", {}, html("th", {}, html("h3", {}, "Link to")), html("td", { class: "client" }, "Client"), html("td", { class: "server" }, "Server")),
      row("Ping", (side) => span(pingGrade(link[side].rtt), millis(link[side].rtt))),
      row("Jitter", (side) => millis(link[side].jitter)),
      !closed && row("Loss now", (side) => graded(link[side].recent_loss)),
      row("Loss overall", (side) => (closed ? graded(link[side].loss) : percent(link[side].loss))),
      row("Longest gap", (side) => millis(link[side].longest_gap)),
      row("Silent for", (side) => millis(link[side].silence || null)),
      row("Packets sent", (side) => count(packets[side])),
      row("Bytes sent", (side) => size(bytes[side])),
    ),
  );
}
