// The overview: each route's rates and errors, the bans and the capture files.

import { download, get, now, request } from "./api.js";
import { setUpCommands } from "./commands.js";
import { element, empty, html, part, patch, span } from "./dom.js";
import { SIDES, count, duration, figure, local, moment, size } from "./format.js";
import { poll } from "./poll.js";
import { attempt } from "./status.js";
import { sparkline, tally } from "./widgets.js";

/**
 * @import { Child } from "./dom.js"
 * @import { Ban, Capture, Route, Side } from "./types.js"
 * @typedef {{ time: number, route: Route }} Reading
 */

const READINGS = 61;
const MAX_ROWS = 200;

/** @param {AbortSignal} signal */
export function showOverview(signal) {
  /** @type {Map<string, Reading[]>} */
  let past = new Map();
  const openCommands = setUpCommands();
  poll(signal, 1000, async () => {
    /** @type {{ time: string, version: string, routes: Route[] }} */
    const { time, version, routes } = await get("routes", signal);
    past = new Map(routes.map((route) => [route.name, [...(past.get(route.name) ?? []), { time: Date.parse(time), route }].slice(-READINGS)]));
    patch(part("version"), `v${version}`);
    patch(part("routes"), ...routes.map((route) => routeCard(route, past.get(route.name) ?? [], openCommands)));
  });

  showBans(signal);

  poll(signal, 5000, async () => {
    /** @type {{ captures: Capture[] }} */
    const { captures } = await get("captures", signal);
    const none = empty("No capture files", "A route with ", html("code", {}, "capture"), " writes them, always or when triggered.");
    list("captures", ["Route", "Packets from", "Size"], captures.slice(0, MAX_ROWS).map(captureRow), captures.length, none);
  });
}

/** @param {AbortSignal} signal */
function showBans(signal) {
  const search = element("ban-search", HTMLInputElement);
  const refresh = poll(signal, 3000, async () => {
    /** @type {{ bans: Ban[] }} */
    const { bans } = await get("bans", signal);
    const wanted = search.value.trim().toLowerCase();
    const found = bans.filter(({ address, name }) => address.includes(wanted) || name?.toLowerCase().includes(wanted));
    const none = wanted ? empty("No ban matches") : empty("Nobody is banned", "Open a session to ban its address.");
    list("bans", ["Address", "Name", "Reason", "Ends in"], found.slice(0, MAX_ROWS).map((ban) => banRow(ban, refresh)), found.length, none);

    const name = found.find((ban) => wanted && ban.name?.toLowerCase() === wanted)?.name;
    const onclick = () => attempt(() => request("DELETE", `bans?name=${encodeURIComponent(name ?? "")}`), `Lifted every ban of ${name}.`).then(refresh);
    patch(part("unban-name"), name && html("button", { onclick }, `Unban ${name}`));
  });
  search.oninput = refresh;
}

/** @param {Route} route @param {Reading[]} readings @param {(route: string) => void} openCommands */
function routeCard(route, readings, openCommands) {
  /** @param {"forwarded_packets" | "forwarded_bytes"} counter @param {Side} side */
  const rates = (counter, side) =>
    readings.slice(1).map(({ time, route }, index) => {
      const before = readings[index];
      return (Math.max(0, route[counter][side] - before.route[counter][side]) * 1000) / Math.max(1, time - before.time);
    });
  const traffic = SIDES.map((side) => {
    const [packets, bytes] = [rates("forwarded_packets", side), rates("forwarded_bytes", side).at(-1)];
    const now = packets.at(-1);
    const unit = `packets/s${bytes === undefined ? "" : ` · ${size(bytes)}/s`}`;
    return meter(side, `From ${side}s`, now === undefined ? "–" : figure(now), unit, packets);
  });
  const features = [...route.decoder.map((name) => ["decoder", name]), ...route.scripts.map((name) => ["script", name])];
  if (route.capture) features.push(["capture", route.capture]);
  const sessions = `#/sessions?${new URLSearchParams({ route: route.name })}`;
  const others = `of ${count(route.sessions)} live ${route.sessions === 1 ? "session" : "sessions"}`;

  return html(
    "section",
    { class: "card route", "data-key": route.name },
    html(
      "header",
      { class: "tools" },
      html("h2", {}, html("a", { href: sessions }, route.name)),
      span("mono dim", `${route.listen.join(", ")}  →  ${route.upstream.join(", ")}`),
      span("end"),
      ...features.map(([kind, name]) => span("chip", span("dim", `${kind} `), name)),
      route.commands && html("button", { onclick: () => openCommands(route.name) }, "Command…"),
    ),
    html(
      "div",
      { class: "thirds" },
      meter("total", html("a", { href: `${sessions}&player=true` }, "Players"), count(route.players), others, readings.map(({ route }) => route.players)),
      ...traffic,
      tally("Dropped packets", bySender(route.drops)),
      tally("Refused connections", route.refusals),
      html("div", {}, html("h3", {}, "Script errors"), ...route.script_errors.map(scriptError), !route.script_errors.length && span("dim", "None")),
      route.answers.length > 0 && tally("Answered by scripts", bySender(route.answers)),
    ),
  );
}

/** @param {Route["drops"]} counts */
const bySender = (counts) => counts.map(({ from, reason, count }) => ({ reason, count, note: `from ${from}s` }));

/** @param {string} kind @param {Child} title @param {string} value @param {string} unit @param {number[]} values */
const meter = (kind, title, value, unit, values) =>
  html("div", { class: `meter ${kind}` }, html("h3", {}, title), html("b", {}, value), span("dim", unit), sparkline(values));

/** @param {Route["script_errors"][number]} error */
const scriptError = ({ script, count: times, last }) =>
  html(
    "div",
    { class: "script-error" },
    html(
      "p",
      { class: "tally" },
      html("code", {}, script),
      span("dim", `last at ${moment(last.time)} `, last.session !== null && html("a", { href: `#/sessions/${last.session}` }, `in session ${last.session}`)),
      html("b", {}, count(times)),
    ),
    html("pre", {}, ...last.message.split("\n").map((line) => html("div", {}, line.replaceAll("\t", "  ")))),
  );

/** @param {string} id @param {string[]} titles @param {Node[]} rows @param {number} total @param {Node} none */
function list(id, titles, rows, total, none) {
  const head = html("thead", {}, html("tr", {}, ...titles.map((title) => html("th", {}, title)), html("td")));
  patch(part(id), total ? html("table", {}, head, html("tbody", {}, ...rows)) : none);
  patch(part(`${id}-count`), total > rows.length ? `the first ${rows.length} of ${count(total)}` : total > 0 && count(total));
}

/** @param {string} key @param {string[]} cells @param {string} action @param {() => unknown} onclick */
const actionRow = (key, cells, action, onclick) =>
  html("tr", { "data-key": key }, ...cells.map((text) => html("td", { title: text }, text)), html("td", {}, html("button", { onclick }, action)));

/** @param {Ban} ban @param {() => void} refresh */
const banRow = ({ address, port, name, reason, until }, refresh) =>
  actionRow(`${address} ${port}`, [port === undefined ? address : `${address} (UDP port ${port})`, name ?? "", reason, duration((Date.parse(until) - now()) / 1000)], "Unban", () =>
    attempt(() => request("DELETE", `bans/${encodeURIComponent(address)}`), `Unbanned ${address}.`).then(refresh),
  );

/** @param {Capture} capture */
const captureRow = ({ id, route, started, modified, size: bytes }) =>
  actionRow(id, [route, `${moment(started)} to ${moment(modified)}`, size(bytes)], "Download", () =>
    attempt(() => download(`captures/${encodeURIComponent(id)}`, `${route}-${local(started).slice(0, 19)}`), "Downloaded the capture."),
  );
