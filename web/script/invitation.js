// Finds the page's room, in the tag or in the link, and makes one if there is none.

import { guarded, randomHex } from "./common.js";

/** @typedef {{ secret: string, link: string }} Invitation */

/** The secret is in the link's fragment, which a browser sends to no server. */
const IN_FRAGMENT = /(?:^#|&)room=([^&]*)/;
const MAX_SECRET = 64;

/** @param {string | undefined} fixed The tag's `data-room`. @returns {Invitation} */
export function findRoom(fixed) {
  if (fixed && new TextEncoder().encode(fixed).length <= MAX_SECRET) return { secret: fixed, link: location.href };
  if (fixed !== undefined) console.error(`tollbridge: data-room takes from 1 to ${MAX_SECRET} bytes, so the link chooses the room instead`);

  const linked = secretInLink();
  if (!linked && IN_FRAGMENT.test(location.hash)) console.error("tollbridge: the link's room is not 32 hex digits, so this is a new room");
  const [secret, link] = [linked ?? randomHex(), new URL(location.href)];
  const others = link.hash.slice(1).split("&").filter((part) => part && !part.startsWith("room="));
  link.hash = [...others, `room=${secret}`].join("&");
  if (!linked) guarded(() => history.replaceState(history.state, "", link));
  // A browser does not load the page again when a friend's link differs only in its fragment.
  addEventListener("hashchange", () => (secretInLink() ?? secret) !== secret && location.reload());
  return { secret, link: link.href };
}

/** A number by which a load balancer can keep a room on one proxy. It is too short to reveal the secret. @param {string} secret */
export function shardOf(secret) {
  const fnv = new TextEncoder().encode(secret).reduce((hash, byte) => Math.imul(hash ^ byte, 0x01000193), 0x811c9dc5);
  return fnv >>> 20;
}

function secretInLink() {
  const secret = IN_FRAGMENT.exec(location.hash)?.[1].toLowerCase();
  return secret && /^[0-9a-f]{32}$/.test(secret) ? secret : undefined;
}
