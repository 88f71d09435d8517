// Reads the script tag.

import { isPort } from "./common.js";
import { findRoom, shardOf } from "./invitation.js";

/** @typedef {ReturnType<typeof readTag>} Settings */

const ATTRIBUTES = ["data-tcp-ports", "data-prefixed", "data-room", "data-transports"];
/** WebTransport costs the proxy less, but WebKit's is new and known to stall. Every browser on iOS is WebKit. @type {readonly TollbridgeTransport[]} */
const BEST_TRANSPORTS = Object.freeze(navigator.vendor?.startsWith("Apple") ? ["webrtc", "webtransport", "websocket"] : ["webtransport", "webrtc", "websocket"]);

/** @param {HTMLScriptElement} tag @param {boolean} isLan Whether the route that served the script has rooms. */
export function readTag(tag, isLan) {
  const source = new URL(tag.src);
  const own = source.search.slice(1).split("&").filter((pair) => pair && !/^(tollbridge|resume)(=|$)/.test(pair));
  const name = `${source.protocol.replace("http", "ws")}//${source.host}${source.pathname.replace(/[^/]*$/, "")}`;

  const { tcpPorts, prefixed, room, transports } = tag.dataset;
  if (room !== undefined && !isLan) console.error("tollbridge: data-room has no effect, because the route's upstream is not `lan`");
  const invitation = isLan ? findRoom(room) : undefined;
  if (invitation && !source.searchParams.has("shard")) own.push(`shard=${shardOf(invitation.secret)}`);
  if (prefixed && prefixed !== "true" && prefixed !== "false") {
    console.error(`tollbridge: data-prefixed takes no value, but has "${prefixed}"`);
  }
  for (const attribute of tag.getAttributeNames()) {
    // Other tools put their own `data-` attributes on script tags, so only near misses are ours.
    if (/tcp|udp|prefix|transport|\b(ports?|rooms?)\b/.test(attribute) && !ATTRIBUTES.includes(attribute)) {
      console.error(`tollbridge: ${attribute} is not an attribute. There are data-tcp-ports and data-prefixed, and data-room and data-transports`);
    }
  }
  return {
    /** The proxy's URL without the query, which may hold secrets. */
    name,
    host: source.hostname,
    webSocketUrl: `${name}?${[...own, "tollbridge=2"].join("&")}`,
    /** If the tag has a list, it overrides what the game says of its sockets. */
    tcpPorts: tcpPorts === undefined ? undefined : readPorts(tcpPorts),
    prefixed: prefixed !== undefined && prefixed !== "false",
    invitation,
    transports: transports === undefined ? BEST_TRANSPORTS : readTransports(transports),
  };
}

/** @param {readonly string[]} names @returns {readonly TollbridgeTransport[]} */
export function checkedTransports(names) {
  const unknown = names.find((name) => !BEST_TRANSPORTS.some((known) => known === name));
  if (unknown !== undefined) throw new TypeError(`tollbridge: "${unknown}" is not a transport. There are ${BEST_TRANSPORTS.join(", ")}`);
  return Object.freeze(/** @type {TollbridgeTransport[]} */ ([...new Set(names)]));
}

/** @param {string} list */
function readTransports(list) {
  try {
    return checkedTransports(list.toLowerCase().split(/[\s,]+/).filter(Boolean));
  } catch (error) {
    console.error(`${/** @type {Error} */ (error).message}, so data-transports is ignored`);
    return BEST_TRANSPORTS;
  }
}

/** Each range's first and last port. @param {string} list */
function readPorts(list) {
  return list.replace(/\s*-\s*/g, "-").split(/[\s,]+/).filter(Boolean).flatMap((item) => {
    const [, first, last = first] = /^(\d+)(?:-(\d+))?$/.exec(item) ?? [];
    const range = [Number(first), Number(last)];
    if (range.every(isPort) && range[0] <= range[1]) return [range];
    console.error(`tollbridge: data-tcp-ports has "${item}", which is not a port or a range such as 28900-28902`);
    return [];
  });
}
