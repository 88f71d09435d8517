// A stand-in for the demo's game server, which shows the page whatever world a test describes.

import { createSocket } from "node:dgram";
import { once } from "node:events";

import { inRepository, until } from "./programs.js";
import { startCommand } from "./proxy.js";

const PORT = 7777;
const [INPUT, SAY, PING, HELLO, LEAVE] = [2, 3, 4, 6, 7];
const [SNAPSHOT, CHAT, PONG, ROUND] = [129, 130, 131, 134];
const TICK_MS = 33;
export const NOBODY = 255;

const u16 = (value) => [value & 255, (value >> 8) & 255];
const string = (text) => [Buffer.byteLength(text), ...Buffer.from(text)];
const ship = ({ x, y, health, score, name }, id) => [id, ...u16(x), ...u16(y), 0, 9, health, score, ...string(name)];

export class MockArena {
  url = "http://127.0.0.1:8348/";
  /** The first is the player's. The second is straight above it. */
  ships = [
    { x: 480, y: 360, health: 3, score: 0, name: "" },
    { x: 480, y: 260, health: 3, score: 0, name: "Rival" },
  ];
  round = { countdown: 0, winner: NOBODY };
  answersPings = true;
  echoesChat = true;
  /** Skips a sequence number after each datagram, which looks like a loss of half. */
  isLossy = false;
  /** The player's last input. Angles are in 256ths of a turn, clockwise from the right. */
  input;
  said = [];
  hasLeft = false;
  #socket;
  #timer;
  #player;
  #seq = 0;

  /** Starts it behind a plain relay that serves the demo's page. */
  static async start(t) {
    const arena = new MockArena();
    await arena.listen();
    t.after(() => arena.close());
    await startCommand(t, ["relay", "ws://127.0.0.1:8348", `udp://127.0.0.1:${PORT}`, "--web", inRepository("web/demo")]);
    return arena;
  }

  async listen() {
    this.#socket = createSocket("udp4").on("message", (datagram, sender) => this.#receive(datagram, sender));
    await once(this.#socket.bind(PORT, "127.0.0.1"), "listening");
    this.#timer = setInterval(() => this.#tick(), TICK_MS);
  }

  close() {
    clearInterval(this.#timer);
    this.#socket?.close();
    this.#socket = this.#player = undefined;
  }

  /** Waits for an input that has these values. */
  receives(wanted) {
    this.input = undefined;
    const matches = () => Object.entries(wanted).every(([field, value]) => this.input?.[field] === value);
    return until(`an input with ${JSON.stringify(wanted)}`, matches);
  }

  #receive(datagram, sender) {
    const [id, fields] = [datagram[2], datagram.subarray(3)];
    if (id === HELLO) [this.#player, this.ships[0].name] = [sender, String(fields.subarray(5))];
    if (id === INPUT) this.input = { speed: fields[0], heading: fields[1], aim: fields[2], thrust: fields[3] > 0, fire: fields[4] > 0 };
    if (id === PING && this.answersPings) this.#send([PONG, ...fields]);
    if (id === LEAVE) this.hasLeft = true;
    if (id === SAY) {
      this.said.push(String(fields.subarray(1)));
      if (this.echoesChat) this.#send([CHAT, 0, ...string(this.ships[0].name), ...fields]);
    }
  }

  #tick() {
    this.#send([ROUND, 50, this.round.countdown, this.round.winner]);
    this.#send([SNAPSHOT, 0, this.ships.length, ...this.ships.flatMap(ship), 0, 0]);
  }

  #send(message) {
    if (!this.#player) return;
    this.#seq += this.isLossy ? 2 : 1;
    this.#socket.send(Buffer.from([...u16(this.#seq), ...message]), this.#player.port, this.#player.address);
  }
}
