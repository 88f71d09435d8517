// Wires the connection, the controls, the arena and the panels together.

import { Arena } from "./arena.js";
import { ChatBox } from "./chat.js";
import { Connection } from "./connection.js";
import { Controls, isGameKey } from "./controls.js";
import { element } from "./dom.js";
import { showNotice, showSource, showSpeeds } from "./filter.js";
import { Hud } from "./hud.js";
import { Menu } from "./menu.js";
import { NetworkPanel } from "./network.js";
import { input, say } from "./protocol.js";
import { showReadings, showStatus } from "./status.js";

const [HONEST_SPEED, HACKED_SPEED] = [9, 90];

const canvas = element("arena", HTMLCanvasElement);
const hack = element("hack", HTMLButtonElement);
const isHacking = () => hack.getAttribute("aria-checked") === "true";
const focusArena = () => canvas.focus({ preventScroll: true });

const arena = new Arena(canvas);
const hud = new Hud();
const controls = new Controls(canvas, (point) => arena.toWorld(point));
const menu = new Menu((name) => {
  connection.rename(name);
  focusArena();
});
const chat = new ChatBox((text) => {
  if (connection.isConnected) connection.send(say(text));
  return connection.isConnected;
}, focusArena);

const network = new NetworkPanel((line) => connection.send(say(line)));

/** @type {number | undefined} */
let ownId;

const connection = new Connection(menu.name, {
  status(status) {
    showStatus(status);
    if (status.state === "closed") network.reset();
  },
  readings: showReadings,
  chat: (line) => chat.receive(line, line.author === ownId),
  notice(notice) {
    if (notice.rule === "network") return network.confirm(notice.text);
    showNotice(notice);
    if (notice.rule === "chat_flood") chat.refuse(notice.text);
  },
  round(round) {
    hud.setRound(round, ownId);
    arena.isCountingDown = round.countdown > 0;
  },
  snapshot(snapshot) {
    ownId = snapshot.you;
    const own = snapshot.ships.find(({ id }) => id === ownId);
    if (!own) return;
    // Snapshots pace the inputs: a timer would stall in a hidden tab, and the server drop the player.
    const asked = isHacking() ? HACKED_SPEED : HONEST_SPEED;
    if (menu.hasStarted) connection.send(input(asked, controls.steer(own, snapshot.ships)));
    arena.add(snapshot);
    hud.show(snapshot, own);
    if (menu.hasStarted) showSpeeds({ asked, granted: own.speed });
  },
});

hack.onclick = () => hack.setAttribute("aria-checked", String(!isHacking()));
element("rejoin", HTMLElement).onclick = () => {
  connection.open();
  focusArena();
};

element("network", HTMLElement).addEventListener("change", focusArena);

// A control that kept the focus after a click would take the next Space, which is meant to fire.
addEventListener("click", ({ detail: clicks }) => {
  if (clicks > 0 && document.activeElement?.matches("button, a")) focusArena();
});

addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  // Enter both opens the chat box and leaves it, so a held Enter would flicker between the two.
  if (event.key === "Enter" && event.repeat) return event.preventDefault();
  if (event.key === "Escape") {
    menu.close();
    focusArena();
  }
  if (!isGameKey(event) || event.repeat) return;
  if (event.key.toLowerCase() === "h") hack.click();
  if (event.key === "Enter") {
    event.preventDefault();
    if (menu.hasStarted) chat.focus();
    else element("play", HTMLElement).click();
  }
});

const adminPort = Number(new URLSearchParams(location.hash.slice(1)).get("inspector") ?? 9560);
Object.assign(element("inspector", HTMLAnchorElement), {
  href: `http://${location.hostname}:${adminPort}/`,
  hidden: !adminPort,
});

showSource(await (await fetch("filter.lua")).text());
