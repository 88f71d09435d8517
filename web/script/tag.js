// Reads the script tag.

import { isPort } from "./common.js";
import { findRoom, shardOf } from "./invitation.js";

/** @typedef {ReturnType<typeof readTag>} Settings */

const ATTRIBUTES = ["data-tcp-ports", "data-prefixed", "data-room"];

/** @param {HTMLScriptElement} tag @param {boolean} isLan Whether the route that served the script has rooms. */
export function readTag(tag, isLan) {
  const source = new URL(tag.src);
  const own = source.search.slice(1).split("&").filter((pair) => pair && !/^(tollbridge|resume)(=|$)/.test(pair));
  const name = `${source.protocol.replace("http", "ws")}//${source.host}${source.pathname.replace(/[^/]*$/, "")}`;

  const { tcpPorts, prefixed, room } = tag.dataset;
  if (room !== undefined && !isLan) console.error("tollbridge: data-room has no effect, because the route's upstream is not `lan`");
  const invitation = isLan ? findRoom(room) : undefined;
  if (invitation && !source.searchParams.has("shard")) own.push(`shard=${shardOf(invitation.secret)}`);
  if (prefixed && prefixed !== "true" && prefixed !== "false") {
    console.error(`tollbridge: data-prefixed takes no value, but has "${prefixed}"`);
  }
  for (const attribute of tag.getAttributeNames()) {
    // Other tools put their own `data-` attributes on script tags, so only near misses are ours.
    if (/tcp|udp|prefix|\b(ports?|rooms?)\b/.test(attribute) && !ATTRIBUTES.includes(attribute)) {
      console.error(`tollbridge: ${attribute} is not an attribute. There are data-tcp-ports and data-prefixed, and data-room`);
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
  };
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
