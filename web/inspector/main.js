// Shows the view that the URL's fragment names: #/, #/sessions?FILTERS, #/sessions/ID, #/servers?FILTERS,
// #/rooms?FILTERS or #/store?prefix=PREFIX.

import { setToken } from "./api.js";
import { element, part } from "./dom.js";
import { showOverview } from "./overview.js";
import { showRooms } from "./rooms.js";
import { showServers } from "./servers.js";
import { showSession } from "./session.js";
import { showSessions } from "./sessions.js";
import { showStore } from "./store.js";

const TABS = { overview: "Overview", sessions: "Sessions", servers: "Servers", rooms: "Rooms", store: "Store" };

let shown = new AbortController();

function takeToken() {
  const [, token] = /^#token=(.*)/.exec(location.hash) ?? [];
  if (token === undefined) return;
  // In a form a plus is a space, but tokens are often base64.
  setToken(new URLSearchParams(`token=${token.replace(/[+&]/g, encodeURIComponent)}`).get("token") ?? "");
  history.replaceState(null, "", "#/");
  element("token-dialog", HTMLDialogElement).close();
}

function show() {
  takeToken();
  shown.abort();
  shown = new AbortController();
  const [, tab = "overview", id, rest] = /^#\/(sessions|(?:servers|rooms|store)(?!\/))(?:\/(\d+))?(?:\?(.*))?$/.exec(location.hash) ?? [];
  const query = new URLSearchParams(rest);

  part("view").replaceChildren(element(`${id ? "session" : tab}-view`, HTMLTemplateElement).content.cloneNode(true));
  for (const [name, title] of Object.entries(TABS)) {
    part(`to-${name}`).ariaCurrent = name === tab ? "page" : null;
    if (name === tab) document.title = `${id ? `Session ${id}` : title} · Tollbridge`;
  }

  if (id) showSession(shown.signal, id, Date.parse(query.get("at") ?? ""));
  else if (tab === "sessions") showSessions(shown.signal, query);
  else if (tab === "servers") showServers(shown.signal, query);
  else if (tab === "rooms") showRooms(shown.signal, query);
  else if (tab === "store") showStore(shown.signal, query);
  else showOverview(shown.signal);
}

addEventListener("hashchange", show);
show();
