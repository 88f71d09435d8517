// The table of sessions. The proxy filters, sorts and pages it, so its cost here does not grow with their number.

import { get } from "./api.js";
import { element, empty, html, part, patch, span, watchUse } from "./dom.js";
import { age, count, figure, local, lossGrade, millis, moment, percent, pingGrade } from "./format.js";
import { poll } from "./poll.js";
import { isRoomId } from "./rooms.js";
import { badges } from "./widgets.js";

/** @import { Route, Session } from "./types.js" */

const PAGE = 50;
const DEFAULTS = { search: "", state: "live", player: "", route: "", room: "", at: "", sort: "-id", offset: "0" };
const COLUMNS = [
  { title: "Id", sort: "id" },
  { title: "Player" },
  { title: "Route" },
  { title: "Client" },
  { title: "Opened" },
  { title: "Length" },
  { title: "Ping", sort: "rtt" },
  { title: "Loss", sort: "recent_loss" },
  { title: "Packets/s", sort: "packets_per_second" },
  { title: "Dropped", sort: "dropped" },
];

/** @typedef {typeof DEFAULTS} Filters */

/** @param {AbortSignal} signal @param {URLSearchParams} query */
export function showSessions(signal, query) {
  const form = element("filters", HTMLFormElement);
  const inUse = watchUse(part("rows"));
  /** @type {Filters} */
  let filters = { ...DEFAULTS, ...Object.fromEntries([...query].filter(([key]) => key in DEFAULTS)) };
  if (Number.isNaN(Date.parse(filters.at))) filters.at = "";
  if (!isRoomId(filters.room)) filters.room = "";
  /** @type {{ filters?: Filters, sessions: Session[] }} */
  let shown = { sessions: [] };

  /** @param {string} name */
  const field = (name) => /** @type {HTMLInputElement} */ (form.elements.namedItem(name));
  const listRoutes = (/** @type {string[]} */ names) =>
    patch(part("route"), ...[...new Set(["", ...names, filters.route])].map((name) => html("option", { value: name, "data-key": name }, name || "All routes")));

  /** @param {Partial<Filters>} changes */
  function change(changes) {
    filters = { ...filters, offset: "0", ...changes };
    const unusual = Object.entries(filters).filter(([key, value]) => value !== DEFAULTS[/** @type {keyof Filters} */ (key)]);
    history.replaceState(null, "", `#/sessions${unusual.length ? "?" : ""}${new URLSearchParams(unusual)}`);
    refresh();
  }

  const refresh = poll(signal, 1000, async () => {
    const asked = filters;
    /** @type {{ total: number, sessions: Session[] }} */
    const { total, sessions } = await get(`sessions?${apiQuery(asked)}`, signal);
    if (asked !== filters) return;
    const offset = Number(asked.offset);
    if (offset && !sessions.length) return change({ offset: String(Math.max(0, Math.ceil(total / PAGE) - 1) * PAGE) });

    // Rows keep their order while the user is pointing at one, and only their values change.
    const held = shown.filters === asked && inUse();
    shown = { filters: asked, sessions: held ? shown.sessions.map((old) => sessions.find(({ id }) => id === old.id) ?? old) : sessions };
    part("room").hidden = !asked.room;
    patch(part("room"), `Room ${asked.room} ×`);
    patch(part("columns"), ...COLUMNS.map((column) => heading(column, asked.sort, (sort) => change({ sort }))));
    patch(part("rows"), ...shown.sessions.map((session) => row(session, asked.at)));
    patch(part("no-rows"), !shown.sessions.length && nothing(asked));
    const stale = shown.sessions.map(({ id }) => id).join() !== sessions.map(({ id }) => id).join();
    patch(part("range"), stale ? "Order held" : total > 0 && `${count(offset + 1)}–${count(offset + sessions.length)} of ${count(total)}`);
    element("previous", HTMLButtonElement).disabled = offset === 0;
    element("next", HTMLButtonElement).disabled = offset + PAGE >= total;
  });

  // A reload can change the routes.
  part("route").onfocus = poll(signal, 5000, async () => {
    /** @type {{ routes: Route[] }} */
    const { routes } = await get("routes", signal);
    listRoutes(routes.map(({ name }) => name));
  });

  listRoutes([]);
  for (const name of /** @type {const} */ (["search", "state", "route"])) field(name).value = filters[name];
  field("player").checked = filters.player === "true";
  field("at").value = filters.at && local(filters.at).slice(0, 16);
  part("any-time").hidden = !filters.at;

  function readForm() {
    const time = new Date(field("at").value);
    const at = Number.isNaN(time.getTime()) ? "" : time.toISOString();
    if (at && !filters.at) field("state").value = "all";
    part("any-time").hidden = !at;
    const player = field("player").checked ? "true" : "";
    change({ search: field("search").value, state: field("state").value, player, route: field("route").value, at });
  }

  /** @param {string} minute */
  function setTime(minute) {
    field("at").value = minute;
    readForm();
  }

  /** Defaults to today, which is what a search by time of day usually means. Tabbing past the field sets nothing. */
  function startAtNow() {
    if (!field("at").value && !field("at").validity.badInput) setTime(local(Date.now()).slice(0, 16));
  }

  field("at").onclick = startAtNow;
  field("at").onkeydown = ({ key }) => void (/^(\d|ArrowUp|ArrowDown|Enter)$/.test(key) && startAtNow());
  part("any-time").onclick = () => setTime("");
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = readForm;
  part("room").onclick = () => change({ room: "" });
  part("previous").onclick = () => change({ offset: String(Math.max(0, Number(filters.offset) - PAGE)) });
  part("next").onclick = () => change({ offset: String(Number(filters.offset) + PAGE) });
}

/** @param {Filters} filters */
function apiQuery({ at, search, ...others }) {
  const minute = at ? { since: at, until: new Date(Date.parse(at) + 59_999).toISOString() } : {};
  return new URLSearchParams(Object.entries({ ...others, ...minute, search: search.trim(), limit: String(PAGE) }).filter(([, value]) => value));
}

/** @param {{ title: string, sort?: string }} column @param {string} current @param {(sort: string) => void} choose */
function heading({ title, sort }, current, choose) {
  if (!sort) return html("th", {}, title);
  const descending = current === `-${sort}`;
  const order = descending ? "descending" : current === sort && "ascending";
  return html("th", { "aria-sort": order }, html("button", { onclick: () => choose(descending ? sort : `-${sort}`) }, title));
}

/** @param {Session} session @param {string} at */
function row(session, at) {
  const { name, ...tags } = session.tags;
  const href = `#/sessions/${session.id}${at && `?${new URLSearchParams({ at })}`}`;
  const dropped = session.dropped.client + session.dropped.server;
  const link = session.link.client;
  const [rtt, loss] = [link.rtt, session.closed ? link.loss : link.recent_loss];
  const rate = session.packets_per_second.client + session.packets_per_second.server;
  const cells = [
    span("dim", String(session.id)),
    html(
      "div",
      { class: "player" },
      html("a", { href, title: name, class: name ? "name" : "dim" }, html("bdi", {}, name || "No name")),
      ...badges(session),
      session.room && html("span", { class: "mono dim", title: `Its address in room ${session.room}` }, session.room_ip),
      span("tags", ...Object.entries(tags).map(([key, value]) => span("tag", html("bdi", { class: "dim" }, key), " ", html("bdi", {}, value)))),
    ),
    html("span", { title: session.route }, session.route, span("dim", ` ${session.transport}`)),
    html("span", { class: "mono", title: session.client }, session.client),
    html("span", { title: moment(session.opened) }, moment(session.opened).replace(/^\d+-(.*):\d+$/, "$1")),
    age(session),
    span(pingGrade(rtt), millis(rtt)),
    span(lossGrade(loss), percent(loss)),
    span(rate ? "" : "dim", figure(rate)),
    span(dropped ? "" : "dim", count(dropped)),
  ];
  const onclick = (/** @type {MouseEvent | void} */ event) => {
    const onLink = event?.target instanceof Element && event.target.closest("a");
    if (!onLink && getSelection()?.type !== "Range") location.hash = href;
  };
  return html("tr", { "data-key": session.id, onclick }, ...cells.map((cell) => html("td", {}, cell)));
}

/** @param {Filters} filters */
function nothing({ search, state, player, route, room, at }) {
  if (search || player || route || room || at) {
    return empty("No session matches", state === "live" ? "Choose All to search closed sessions too." : "Only the newest closed sessions are kept.");
  }
  if (state === "closed") return empty("No session has closed yet");
  return empty("Nobody is connected", "Sessions appear here as soon as clients connect.");
}
