// Loads the game and its data. It joins the route's server, or on a `lan` route starts in the game's menus.

/* global tollbridge */

import { showParty } from "./party.js";

const ENGINE = "./openarena_opengl2.wasm32.js";
const ARCHIVES = ["pak0.pk3", "web.pk3"];
/** The route has one server, so the proxy sends every socket there, whatever the game names. */
const SERVER = "127.0.0.1:27960";
/** The mode of `emscripten_set_main_loop_timing` in which a timer starts each frame. */
const EM_TIMING_SETTIMEOUT = 0;

const query = new URLSearchParams(location.search);

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} text Why there is no game. */
function showEnd(text) {
  document.exitPointerLock();
  element("message").textContent = text;
  element("progress").hidden = true;
  element("notice").hidden = false;
}

/**
 * Reads a whole number from the page's query, and keeps it within bounds.
 * @param {string} key
 * @param {number} least
 * @param {number} most
 * @returns {number | undefined}
 */
function queryNumber(key, least, most) {
  const value = Number.parseInt(query.get(key) ?? "", 10);
  return Number.isNaN(value) ? undefined : Math.min(Math.max(value, least), most);
}

/** The name is part of a command line, where `+`, `;` and quotes would start other commands. */
function playerName() {
  const plain = (query.get("name") ?? "").replace(/[^\w .-]/g, "");
  // The engine takes an argument that starts with a dash for an option.
  const chosen = plain.replace(/^[ -]+/, "").slice(0, 31).trim();
  return chosen || `Visitor${tollbridge.lan?.address?.split(".")[3] ?? ""}`;
}

/** @returns {string[]} */
function commandLine() {
  const variables = {
    fs_basepath: "/",
    com_basegame: "baseoa",
    com_protocol: 71,
    com_legacyprotocol: 71,
    net_enabled: 1, // IPv4 only
    name: playerName(),
    r_mode: -1, // the size that follows
    r_customwidth: queryNumber("width", 160, 3840) ?? Math.max(innerWidth, 320),
    r_customheight: queryNumber("height", 120, 2160) ?? Math.max(innerHeight, 240),
    r_fullscreen: 0,
    // The game asks for no message of the day, and its menus know of no master server.
    cl_motd: 0,
    sv_master1: '""',
    sv_master2: '""',
    // A pure server asks each player for the checksums of bytecode, which this build does not load.
    sv_pure: 0,
    sv_hostname: playerName(),
    ui_setupchecked: 1, // Multiplayer leads straight to the search
  };
  const settings = Object.entries(variables).flatMap(([name, value]) => ["+set", name, String(value)]);
  return tollbridge.lan ? settings : [...settings, "+connect", SERVER];
}

/** @param {string} name */
async function request(name) {
  const response = await fetch(name).catch((cause) => {
    throw new Error(`${name} could not be fetched.`, { cause });
  });
  if (!response.ok) throw new Error(`The request for ${name} was answered with status ${response.status}.`);
  return response;
}

/**
 * Fetches files, and shows how much of them has arrived.
 * @param {string[]} names
 * @returns {Promise<ArrayBuffer[]>}
 */
async function download(names) {
  const responses = await Promise.all(names.map(request));
  const total = responses.reduce((sum, { headers }) => sum + Number(headers.get("Content-Length")), 0);
  let received = 0;

  /** @type {Transformer<Uint8Array, Uint8Array>} */
  const counter = {
    transform(chunk, stream) {
      received += chunk.length;
      element("message").textContent = `Loading OpenArena: ${(received / 1e6).toFixed(0)} MB`;
      if (total > 0) element("progress").setAttribute("value", String(received / total));
      stream.enqueue(chunk);
    },
  };
  return Promise.all(responses.map(({ body }) => new Response(body?.pipeThrough(new TransformStream(counter))).arrayBuffer()));
}

async function loadEngine() {
  const { default: createEngine } = await import(ENGINE);
  let lastLine = "";
  /** @param {string} line */
  const print = (line) => {
    lastLine = line;
    console.log(line);
  };
  return createEngine({
    canvas: element("canvas"),
    print,
    printErr: print,
    /** @param {number} status */
    onExit: (status) => showEnd(status === 0 ? "The game has ended. Reload the page to play again." : `The game has failed.\n${lastLine}`),
  });
}

async function start() {
  if (!("tollbridge" in window)) throw new Error("tollbridge.js did not load. Open this page at the proxy's address.");
  if (!document.createElement("canvas").getContext("webgl")) throw new Error("This browser has no WebGL.");
  if (tollbridge.lan) showParty(tollbridge.lan);

  const [engine, archives] = await Promise.all([loadEngine(), download(ARCHIVES)]);
  engine.FS.mkdir("/baseoa");
  archives.forEach((bytes, i) => engine.FS.writeFile(`/baseoa/${ARCHIVES[i]}`, new Uint8Array(bytes), { canOwn: true }));

  element("notice").hidden = true;
  engine.callMain(commandLine());

  // The engine's own limit, com_maxfps, spins between frames, and so would save no CPU time.
  const fps = queryNumber("fps", 1, 250);
  if (fps) engine._emscripten_set_main_loop_timing(EM_TIMING_SETTIMEOUT, 1000 / fps);

  setInterval(() => (element("transport").textContent = tollbridge.transport ?? "not connected"), 500);
}

element("canvas").addEventListener("contextmenu", (event) => event.preventDefault());
addEventListener("error", (event) => showEnd(`The game has failed.\n${event.message}`));
start().catch((error) => {
  console.error(error);
  showEnd(`The game could not start.\n${error.message}`);
});
