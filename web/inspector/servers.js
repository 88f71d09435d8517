// The servers of each route: their health, what their probes have learnt, and draining.

import { get, request } from "./api.js";
import { element, empty, html, part, patch, span } from "./dom.js";
import { count, millis, moment } from "./format.js";
import { poll } from "./poll.js";
import { attempt } from "./status.js";

/** @import { Server } from "./types.js" */

const PAGE = 50;
const COLUMNS = ["Server", "Health", "Name", "Map", "Players", "Sessions", "Probe"];

/** @param {AbortSignal} signal @param {URLSearchParams} query */
export function showServers(signal, query) {
  const route = query.get("route") ?? "";
  const search = element("search", HTMLInputElement);
  const [previous, next] = [element("previous", HTMLButtonElement), element("next", HTMLButtonElement)];
  /** @type {Server[] | undefined} */
  let servers;
  let offset = 0;

  const refresh = poll(signal, 1000, async () => {
    servers = (await get(route ? `servers?${new URLSearchParams({ route })}` : "servers", signal)).servers;
    turnTo(offset);
  });

  /** @param {number} first */
  function turnTo(first) {
    if (!servers) return;
    const wanted = search.value.trim().toLowerCase();
    const found = servers.filter((server) => searchText(server).includes(wanted));
    offset = Math.max(0, Math.min(first, (Math.ceil(found.length / PAGE) - 1) * PAGE));
    const shown = found.slice(offset, offset + PAGE);
    const all = servers;
    const cards = [...new Set(shown.map((server) => server.route))].map((name) => card(name, ofRoute(all, name), ofRoute(shown, name), refresh));
    [previous.disabled, next.disabled] = [offset === 0, offset + PAGE >= found.length];
    patch(part("range"), found.length > 0 && `${count(offset + 1)}–${count(offset + shown.length)} of ${count(found.length)}`);
    patch(part("servers"), ...cards, !found.length && html("div", { class: "card" }, nothing(servers.length > 0)));
  }

  part("all-servers").hidden = !route;
  search.value = query.get("search") ?? "";
  search.oninput = () => {
    history.replaceState(null, "", `#/servers?${new URLSearchParams({ route, search: search.value })}`);
    turnTo(0);
  };
  previous.onclick = () => turnTo(offset - PAGE);
  next.onclick = () => turnTo(offset + PAGE);
}

/** @param {Server[]} servers @param {string} name */
const ofRoute = (servers, name) => servers.filter(({ route }) => route === name);

/** @param {Server} server */
const health = ({ up, probe }) => (up === false ? "down" : probe?.error ? "failing" : up ? "up" : "unchecked");

/** @param {Server} server */
const searchText = (server) =>
  [server.route, server.server, server.host, server.name, server.map, health(server), server.fallback && "fallback", server.drained && "drained"]
    .filter(Boolean)
    .join("\n")
    .toLowerCase();

/** @param {string} route @param {Server[]} all @param {Server[]} shown @param {() => void} refresh */
function card(route, all, shown, refresh) {
  const available = all.filter(({ up, drained }) => up !== false && !drained);
  const summary = all.some(({ probe }) => probe) ? `${count(all.filter(({ up }) => up).length)} of ${count(all.length)} up` : "Not probed";
  return html(
    "section",
    { class: "card servers", "data-key": route },
    html(
      "header",
      {},
      html("h2", {}, html("a", { href: `#/servers?${new URLSearchParams({ route })}` }, route)),
      span("dim", summary),
      !available.length && span("chip bad", "No server takes new sessions"),
      available.length > 0 && available.every(({ fallback }) => fallback) && span("chip poor", "New sessions go to the fallback"),
      html("a", { class: "end", href: `#/sessions?${new URLSearchParams({ route })}` }, "Its sessions"),
    ),
    html(
      "table",
      {},
      html("thead", {}, html("tr", {}, ...COLUMNS.map((title) => html("th", {}, title)), html("td"))),
      html("tbody", {}, ...shown.map((server) => row(server, refresh))),
    ),
  );
}

/** @param {Server} server @param {() => void} refresh */
function row(server, refresh) {
  const { route, host, drained, probe, players, max_players: places } = server;
  const [, , address] = server.server.split("/");
  const toggle = () => {
    const done = drained ? `Put ${address} back.` : `Drained ${address}. Its sessions go on, and no route gives it new ones.`;
    return attempt(() => request(drained ? "DELETE" : "PUT", `servers/${encodeURIComponent(address)}/drain`), done).then(refresh);
  };
  const sessions = html("a", { href: `#/sessions?${new URLSearchParams({ route, search: address })}` }, count(server.sessions));
  /** A narrow screen has no headings, so it shows the label, and leaves out an empty cell. @param {string} label @param {Node | string | null} content */
  const cell = (label, content) => html("td", { class: label.toLowerCase(), "data-label": label }, content);
  /** @param {string | null} text */
  const reported = (text) => (text ? html("bdi", { title: text }, text) : null);
  return html(
    "tr",
    { "data-key": `${server.server} ${host} ${server.fallback}` },
    html("td", { class: "address" }, span("mono", server.server), " ", server.fallback && span("chip", "fallback"), host && html("p", { class: "dim" }, host)),
    html("td", { class: "health" }, span(`chip ${health(server)}`, health(server)), " ", drained && span("chip poor", "drained")),
    probe?.error ? html("td", { class: "cause", colspan: 2 }, cause(probe)) : cell("Name", reported(server.name)),
    !probe?.error && cell("Map", reported(server.map)),
    cell("Players", players === null ? null : places === null ? count(players) : `${count(players)} / ${count(places)}`),
    cell("Sessions", sessions),
    cell("Probe", probe && probe.seconds !== null ? html("span", { title: `At ${moment(probe.time)}` }, millis(probe.seconds)) : null),
    html("td", { class: "action" }, html("button", { onclick: toggle }, drained ? "Put back" : "Drain")),
  );
}

/** @param {NonNullable<Server["probe"]>} probe */
const cause = ({ failures, error }) =>
  html("span", {}, span("dim", failures === 1 ? "The last probe failed: " : `${count(failures)} probes in a row failed: `), html("bdi", {}, error));

/** @param {boolean} filtered */
function nothing(filtered) {
  if (filtered) return empty("No server matches");
  return empty("No servers", "A route has them if its ", html("code", {}, "upstream"), " lists servers, or names a file or an SRV record that does.");
}
