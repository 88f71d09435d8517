// Shows the view that the URL's fragment names: #/, #/sessions?FILTERS or #/sessions/ID.

import { setToken } from "./api.js";
import { element, part } from "./dom.js";
import { showOverview } from "./overview.js";
import { showSession } from "./session.js";
import { showSessions } from "./sessions.js";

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
  const [, sessions, id, rest] = /^#\/(sessions)(?:\/(\d+))?(?:\?(.*))?$/.exec(location.hash) ?? [];
  const query = new URLSearchParams(rest);
  const view = id ? "session" : (sessions ?? "overview");

  part("view").replaceChildren(element(`${view}-view`, HTMLTemplateElement).content.cloneNode(true));
  part("to-overview").ariaCurrent = sessions ? null : "page";
  part("to-sessions").ariaCurrent = sessions ? "page" : null;
  document.title = `${id ? `Session ${id}` : sessions ? "Sessions" : "Overview"} · Tollbridge`;

  if (id) showSession(shown.signal, id, Date.parse(query.get("at") ?? ""));
  else if (sessions) showSessions(shown.signal, query);
  else showOverview(shown.signal);
}

addEventListener("hashchange", show);
show();
