// Shows how the connection is doing and, when there is no game, why.

/* global tollbridge */

import { element, setData, write } from "./dom.js";

/**
 * @import { Ban, Closed, Status } from "./connection.js"
 * @import { Readings } from "./meters.js"
 */

const STATES = {
  connected: ["", ""],
  connecting: ["Connecting…", ""],
  reconnecting: ["Reconnecting…", "The connection to Tollbridge broke."],
  silent: ["No answer", "Nothing is coming from the game server. Still trying…"],
  refused: ["The game server is down", "Tollbridge finds nothing on its port. Still trying…"],
  full: ["The arena is full", "You will join as soon as someone leaves."],
};
const TRANSPORTS = { websocket: "WebSocket", webtransport: "WebTransport", webrtc: "WebRTC" };

/** @param {Status} status */
export function showStatus(status) {
  const [title, detail] = status.state === "closed" ? describeClose(status) : STATES[status.state];
  setData({ state: status.state });
  write("status-title", title);
  write("status-detail", detail);
  element("rejoin", HTMLElement).toggleAttribute("hidden", status.state !== "closed" || status.willRetry);
  if (tollbridge.transport) write("transport", TRANSPORTS[tollbridge.transport]);
}

/** @param {Readings} readings */
export function showReadings({ ping, loss, stall }) {
  write("ping", ping?.toFixed(ping < 10 ? 1 : 0) ?? "–");
  write("stall", stall?.toFixed() ?? "–");
  write("loss", loss === undefined ? "–" : (100 * loss).toFixed());
}

/** @param {Closed} closed */
function describeClose({ reason, explanation, ban }) {
  switch (reason) {
    case "kicked":
      return ["You were kicked", "An operator closed your session. You may join again."];
    case "banned":
      return ["You are banned", ban ? describeBan(ban) : ""];
    case "draining":
    case "shutdown":
      return ["Tollbridge has shut down", "Run “tollbridge demo” to start it again."];
    case "unreachable":
      return ["Tollbridge does not answer", "Is “tollbridge demo” running? Still trying…"];
    default:
      return ["Disconnected", `Reason: ${explanation || reason}. Trying again…`];
  }
}

/** @param {Ban} ban */
function describeBan({ reason, until }) {
  const end = until?.toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return `${reason ? `Reason: ${reason}. ` : ""}${end ? `The ban ends on ${end}.` : "The ban has no end."}`;
}
