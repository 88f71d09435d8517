// Reads the script tag.

import { isPort } from "./common.js";

// The proxy rewrites this line when the route has a `wt` listener.
const SERVED = { webTransport: null };

/** @typedef {{ port: number, path: string, hashes: string[] }} WebTransportOffer */
/** @typedef {ReturnType<typeof readTag>} Settings */

/** @param {HTMLScriptElement} tag */
export function readTag(tag) {
  const source = new URL(tag.src);
  const key = Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
  const own = source.search.slice(1).split("&").filter((pair) => pair && !/^(tollbridge|resume)(=|$)/.test(pair));
  const query = [...own, "tollbridge=1", `resume=${key}`].join("&");
  const name = `${source.protocol.replace("http", "ws")}//${source.host}${source.pathname.replace(/[^/]*$/, "")}`;
  const offer = /** @type {WebTransportOffer | null} */ (SERVED.webTransport);

  const { tcpPorts = "", prefixed } = tag.dataset;
  if (prefixed && prefixed !== "true" && prefixed !== "false") {
    console.error(`tollbridge: data-prefixed takes no value, but has "${prefixed}"`);
  }
  for (const attribute of tag.getAttributeNames()) {
    // Other tools put their own `data-` attributes on script tags, so only near misses are ours.
    if (/tcp|udp|prefix|\bports?\b/.test(attribute) && !["data-tcp-ports", "data-prefixed"].includes(attribute)) {
      console.error(`tollbridge: ${attribute} is not an attribute. There are data-tcp-ports and data-prefixed`);
    }
  }
  return {
    /** The proxy's URL without the query, which may hold secrets. */
    name,
    webSocketUrl: `${name}?${query}`,
    webTransport: offer && {
      url: `https://${source.hostname}:${offer.port}${offer.path}?${query}`,
      hashes: offer.hashes.map((hex) => Uint8Array.from(hex.match(/../g) ?? [], (pair) => parseInt(pair, 16))),
    },
    tcpPorts: readPorts(tcpPorts),
    prefixed: prefixed !== undefined && prefixed !== "false",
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
