// Wires the connection, the controls, the arena and the panels together.

import { Arena } from "./arena.js";
import { listen } from "./controls.js";
import { connect } from "./link.js";
import { element, showChat, showFilter, showMeters, showScores, showShip, showState } from "./panels.js";
import { input, say } from "./protocol.js";

const [HONEST_SPEED, HACKED_SPEED] = [9, 90];

const canvas = element("arena", HTMLCanvasElement);
const hack = element("hack", HTMLInputElement);
const text = element("text", HTMLInputElement);

const name = new URLSearchParams(location.search).get("name") || `Guest ${10 + Math.floor(Math.random() * 90)}`;
const arena = new Arena(canvas);
const steer = listen(canvas, text, (point) => arena.toWorld(point));

const send = connect(name, {
  state: showState,
  meters: showMeters,
  chat: showChat,
  snapshot(snapshot) {
    const ship = snapshot.ships.find(({ id }) => id === snapshot.you);
    if (!ship) return;
    // Snapshots pace the inputs: a timer would stall in a hidden tab, and the server drop the player.
    const speed = hack.checked ? HACKED_SPEED : HONEST_SPEED;
    send(input(speed, steer(ship)));
    arena.add(snapshot);
    showShip(ship, speed);
    showScores(snapshot);
  },
});

element("say", HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  if (text.value.trim()) send(say(text.value.trim()));
  text.value = "";
  text.blur();
};

addEventListener("keydown", (event) => {
  if (event.target === text || event.repeat || event.ctrlKey || event.metaKey) return;
  if (event.key.toLowerCase() === "h") hack.click();
  if (event.key === "Enter" && !(event.target instanceof HTMLButtonElement)) {
    event.preventDefault();
    text.focus();
  }
});

const adminPort = Number(new URLSearchParams(location.hash.slice(1)).get("inspector") ?? 9560);
Object.assign(element("inspector", HTMLAnchorElement), {
  href: `http://${location.hostname}:${adminPort}/`,
  hidden: !adminPort,
});

showFilter(await (await fetch("filter.lua")).text());
