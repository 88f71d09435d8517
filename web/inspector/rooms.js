// The rooms of `lan` routes, each with a table of its members.

import { get } from "./api.js";
import { element, empty, html, part, patch, span } from "./dom.js";
import { count } from "./format.js";
import { poll } from "./poll.js";

/** @import { Member, Room } from "./types.js" */

const PAGE = 20;

/** @param {string} text */
export const isRoomId = (text) => /^[\da-f]{16}$/i.test(text);

/** @param {AbortSignal} signal @param {URLSearchParams} query */
export function showRooms(signal, query) {
  const [route, room] = [query.get("route") ?? "", query.getAll("room").find(isRoomId) ?? ""];
  const [previous, next] = [element("previous", HTMLButtonElement), element("next", HTMLButtonElement)];
  let offset = 0;

  const refresh = poll(signal, 1000, async () => {
    const asked = offset;
    /** @type {{ total: number, rooms: Room[] }} */
    const { total, rooms } = await get(`rooms?${new URLSearchParams({ route, room, offset: String(asked), limit: String(PAGE) })}`, signal);
    if (asked !== offset) return;
    if (offset && !rooms.length) return turnTo((Math.ceil(total / PAGE) - 1) * PAGE);
    [previous.disabled, next.disabled] = [offset === 0, offset + PAGE >= total];
    patch(part("range"), total > 0 && `${count(offset + 1)}–${count(offset + rooms.length)} of ${count(total)}`);
    patch(part("rooms"), ...rooms.map(card), !total && html("div", { class: "card" }, nothing(room)));
  });

  /** @param {number} first */
  function turnTo(first) {
    offset = Math.max(0, first);
    refresh();
  }

  part("all-rooms").hidden = !route && !room;
  previous.onclick = () => turnTo(offset - PAGE);
  next.onclick = () => turnTo(offset + PAGE);
}

/** @param {Room} room */
function card({ route, id, subnet, members }) {
  const headings = ["Address", "Player", "Client", "Bound ports", "Session"].map((title) => html("th", {}, title));
  return html(
    "section",
    { class: "card room", "data-key": `${route} ${id}` },
    html(
      "header",
      {},
      html("h2", { class: "mono" }, id),
      span("dim", `${route} · ${subnet} · ${count(members.length)} ${members.length === 1 ? "member" : "members"}`),
      html("a", { class: "end", href: `#/sessions?${new URLSearchParams({ state: "all", route, room: id })}` }, "All its sessions"),
    ),
    html("div", { class: "scrolls" }, html("table", {}, html("thead", {}, html("tr", {}, ...headings)), html("tbody", {}, ...members.map(row)))),
  );
}

/** @param {Member} member */
function row({ address, session, client, name, ports, away }) {
  const href = `#/sessions/${session}`;
  const bound = [...ports.udp.map((port) => `${port}/udp`), ...ports.tcp.map((port) => `${port}/tcp`)].join(", ");
  const cells = [
    html("a", { href, class: "mono" }, address),
    html(
      "div",
      { class: "player" },
      html("a", { href, title: name, class: name ? "name" : "dim" }, html("bdi", {}, name || "No name")),
      away && html("span", { class: "chip poor", title: "Its connection has broken, and it may yet resume" }, "away"),
    ),
    html("span", { class: "mono", title: client }, client),
    bound ? html("span", { class: "mono", title: bound }, bound) : span("dim", "None"),
    html("a", { href, class: "dim" }, String(session)),
  ];
  return html("tr", { "data-key": session }, ...cells.map((cell) => html("td", {}, cell)));
}

/** @param {string} id */
function nothing(id) {
  if (!id) return empty("No rooms", "Pages make them on a route with ", html("code", {}, "upstream: lan"), ".");
  return empty(`Room ${id} has no members`, html("a", { href: `#/sessions?state=all&room=${id}` }, "See its closed sessions"));
}
