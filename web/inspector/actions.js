// What an operator can do to a session: kick, ban, impair and download its capture.

import { download, hasStatus, request } from "./api.js";
import { element, html, part, patch, span } from "./dom.js";
import { SIDES, moment } from "./format.js";
import { attempt, dialog } from "./status.js";

/** @import { Detail, Impair } from "./types.js" */

/** Each setting of `impair`, with the unit that a bare number is given. */
const UNITS = { delay: "ms", jitter: "ms", loss: "%", burst: "", rate: "kbit", duplicate: "%", reorder: "%" };
const PRESETS = {
  "Far away": { delay: "90ms" },
  "Busy Wi-Fi": { delay: "15ms", jitter: "12ms", loss: "2%" },
  Train: { delay: "120ms", jitter: "40ms", loss: "8%", burst: 6 },
  "Slow line": { delay: "30ms", rate: "128kbit" },
};
const CAPTURE_TRIES = 10;

/** Sets up the buttons, and returns a function that updates them for a session. @param {() => void} refresh */
export function setUpActions(refresh) {
  /** @type {Detail} */
  let session;

  part("kick").onclick = () => attempt(() => request("DELETE", `sessions/${session.id}`), `Kicked session ${session.id}.`).then(refresh);
  part("capture").onclick = () => attempt(() => saveCapture(session), "Downloaded the capture.");

  const force = part("force");
  const openBan = dialog("ban", refresh, async (form) => {
    const body = { session: session.id, seconds: Number(form.get("seconds")), reason: form.get("reason") || undefined, force: form.has("force") };
    const response = await request("POST", "bans", { body }).catch((error) => {
      if (hasStatus(error, 409)) force.hidden = false;
      throw error;
    });
    const { address, until, changed, sessions_closed: closed } = await response.json();
    if (!changed) return `Nothing changed: ${address} is already banned until ${moment(until)}. To shorten that, lift the ban first.`;
    return `Banned ${address} until ${moment(until)}, which ended ${closed} ${closed === 1 ? "session" : "sessions"}.`;
  });
  part("ban").onclick = () => {
    force.hidden = true;
    openBan();
  };

  const openImpair = dialog("impair", refresh, async (form) => {
    const { status } = await request("PUT", `sessions/${session.id}/impair`, { body: { ...readConditions(form), seed: session.impair?.seed } });
    return status === 204 ? `Impaired session ${session.id}.` : `Nothing was set, so session ${session.id} is not impaired.`;
  });
  part("impair").onclick = () => {
    showConditions(session.impair ?? {});
    openImpair();
  };
  const presets = Object.entries(PRESETS).map(([name, both]) =>
    html("button", { type: "button", onclick: () => showConditions({ client: both, server: both }) }, name),
  );
  patch(part("presets"), ...presets);

  return (/** @type {Detail} */ fresh) => {
    session = fresh;
    for (const id of ["kick", "impair"]) element(id, HTMLButtonElement).disabled = fresh.closed !== null;
    element("capture", HTMLButtonElement).disabled = !fresh.capture;
    patch(part("capture-hint"), !fresh.capture && "This route has no capture");
  };
}

/** Removes a session's own impairment, and reports whether its route still impairs it. @param {number | string} id */
export const liftImpairment = (id) =>
  attempt(async () => {
    const { status } = await request("DELETE", `sessions/${id}/impair`);
    return status !== 204 && `Session ${id} is still impaired by its route. To exempt it, apply an empty Impair form.`;
  }, `Session ${id} is not impaired.`);

/** @param {Impair} impair */
function showConditions(impair) {
  const rows = Object.entries(UNITS).flatMap(([key, unit]) => [
    span("dim", key),
    ...SIDES.map((side) =>
      html("input", { name: `${side}.${key}`, "aria-label": `${side} ${key}`, value: impair[side]?.[key], placeholder: unit || "packets", autocomplete: "off" }),
    ),
  ]);
  part("conditions").replaceChildren(span(""), ...SIDES.map((side) => span(`key ${side}`, `What the ${side} sends`)), ...rows);
}

/** @param {FormData} form */
function readConditions(form) {
  const sides = SIDES.map((side) => {
    const settings = Object.entries(UNITS).flatMap(([key, unit]) => {
      const text = String(form.get(`${side}.${key}`)).trim();
      if (!text) return [];
      return [[key, Number.isNaN(Number(text)) ? text : unit ? text + unit : Number(text)]];
    });
    return [side, Object.fromEntries(settings)];
  });
  return Object.fromEntries(sides);
}

/** @param {Detail} session */
async function saveCapture({ id, route, capture, closed }) {
  const path = `sessions/${id}/capture`;
  const trigger = capture === "triggered" && !closed;
  if (trigger) await request("POST", path);
  for (let tries = trigger ? CAPTURE_TRIES : 1; ; tries--) {
    try {
      return await download(path, `${route}-session-${id}`);
    } catch (error) {
      // A triggered capture takes a moment to reach the disk.
      if (tries === 1 || !hasStatus(error, 404)) throw error;
      await new Promise((resolve) => setTimeout(resolve, 300));
    }
  }
}
