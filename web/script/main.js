// Carries a page's game sockets to the Tollbridge that served this script, on one connection.
// docs/reference/script-tag.md is the manual. The proxy joins this folder's modules into one plain script
// (src/relay/pages/script.rs), so each import takes one line, and no two modules declare one name.

import { makeApi } from "./api.js";
import { Emscripten } from "./emscripten.js";
import { replaceWebSocket } from "./game.js";
import { keepRunningWhenHidden } from "./hidden.js";
import { readTag } from "./tag.js";
import { Mux } from "./mux.js";
import { Room } from "./room.js";

/** The proxy sets this as it serves the script from a `lan` route. */
const IS_LAN = false;

function main() {
  // An element with this id would be inherited, not the window's own.
  if (Object.hasOwn(self, "tollbridge")) return;
  const tag = self.document?.currentScript;
  if (!tag || !("src" in tag) || !/^https?:/.test(tag.src)) {
    console.error('tollbridge: load this file from the proxy with <script src="...">, not as a module or in a worker');
    return;
  }
  const settings = readTag(tag, IS_LAN);
  const mux = new Mux(settings);
  const room = settings.invitation && new Room(mux, settings.invitation);
  if (room) keepRunningWhenHidden(room);
  replaceWebSocket(mux, settings, new Emscripten(() => (room ? room.ports.hasBeenUsed : mux.hasBeenUsed), room));
  self.tollbridge = Object.freeze(makeApi(mux, room));
}

main();
