// Carries a page's game sockets to the Tollbridge that served this script, on one connection.
// docs/reference/script-tag.md is the manual. The proxy joins this folder's modules into one plain script
// (src/relay/pages/script.rs), so each import takes one line, and no two modules declare one name.

import { Emscripten } from "./emscripten.js";
import { makeApi, replaceWebSocket } from "./game.js";
import { readTag } from "./tag.js";
import { Mux } from "./mux.js";

function main() {
  // An element with this id would be inherited, not the window's own.
  if (Object.hasOwn(self, "tollbridge")) return;
  const tag = self.document?.currentScript;
  if (!tag || !("src" in tag) || !/^https?:/.test(tag.src)) {
    console.error('tollbridge: load this file from the proxy with <script src="...">, not as a module or in a worker');
    return;
  }
  const settings = readTag(tag);
  const mux = new Mux(settings);
  replaceWebSocket(mux, settings, new Emscripten(() => mux.hasBeenUsed));
  self.tollbridge = Object.freeze(makeApi(mux));
}

main();
