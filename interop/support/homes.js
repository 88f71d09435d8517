// A rendezvous on the public machine of a small internet, with a host and a player in homes.

import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { get } from "node:http";
import { join as path } from "node:path";
import { text } from "node:stream/consumers";

import { Internet, PUBLIC } from "./networks.js";
import { scratch, until } from "./programs.js";
import { READY, total } from "./proxy.js";

export const VIA = `${PUBLIC}:3478`;
/** The game's port at the host, and the one that `join` listens on. */
export const [GAME, DOOR] = [27960, 27961];
const [ADMIN, TOKEN, INVITE] = [9560, "a token that only these tests use", "an-invite-for-these-tests"];

const tollbridge = (machine, ...args) => machine.start(process.env.TOLLBRIDGE, args, { RUST_LOG: "info" });

export class Party {
  /** `nats` has the settings of the host's home and the player's. With only one, they share it. */
  static async build(t, nats, { routes, limits } = {}) {
    const party = new Party();
    party.internet = await Internet.build(t);
    const homes = [];
    for (const nat of nats) homes.push(await party.internet.home(nat));
    [party.server, party.client] = await Promise.all([homes[0].plugIn(), homes.at(-1).plugIn()]);

    party.config = path(scratch(), "config.json");
    const rendezvous = { listen: "0.0.0.0:3478", token: TOKEN, limits };
    writeFileSync(party.config, JSON.stringify({ drain: "0s", admin: { listen: `127.0.0.1:${ADMIN}` }, rendezvous, routes }));
    party.fingerprint = await party.open();
    return party;
  }

  /** Starts the rendezvous, and gives its fingerprint. */
  async open() {
    this.proxy = tollbridge(this.internet.public, "run", this.config);
    await this.proxy.prints(READY);
    return (await this.proxy.prints(/rendezvous is open.*fingerprint="?(\w{64})/))[1];
  }

  get #via() {
    return ["--via", VIA, "--fingerprint", this.fingerprint];
  }

  async host(protocol = "udp", machine = this.server) {
    const game = `${protocol}://127.0.0.1:${GAME}`;
    this.hosting = tollbridge(machine, "host", game, ...this.#via, "--name", "party", "--token", TOKEN, "--invite", INVITE);
    await this.registered(1);
  }

  registered(times) {
    return this.hosting.prints(new RegExp(`(hosting party through ${VIA}\\n[^]*?){${times}}`));
  }

  async join(protocol = "udp") {
    this.joining = tollbridge(this.client, "join", "party", ...this.#via, "--invite", INVITE, "--listen", `${protocol}://127.0.0.1:${DOOR}`);
    await this.joining.prints(/^joined party: /m);
  }

  /** The paths that `join` has printed, such as `direct to 198.51.100.3`. */
  get paths() {
    return this.joining.output.match(/^(direct to|relayed through) [\d.]+(?=:\d+: ping \d+ ms, loss [\d.]+%$)/gm) ?? [];
  }

  async takes(path) {
    await until(path, () => this.paths.at(-1) === path).catch(() => {});
    assert.equal(this.paths.at(-1), path, `join printed:\n${this.joining.output}`);
  }

  /** Waits for the path between the two homes. */
  direct() {
    return this.takes(`direct to ${this.server.home.router.address}`);
  }

  relayed() {
    return this.takes(`relayed through ${PUBLIC}`);
  }

  /** The games, as the operator sees them. */
  async games() {
    return JSON.parse(await this.#admin("/api/v1/games")).games;
  }

  async metric(name, labels) {
    return total(await this.#admin("/metrics"), name, labels);
  }

  async #admin(path) {
    const socket = await this.internet.public.socket("connect", ADMIN);
    const [response] = await once(get({ host: "127.0.0.1", port: ADMIN, path, createConnection: () => socket }), "response");
    return text(response);
  }

  /** From the client, and from the server. */
  relayedBytes() {
    return Promise.all(["client", "server"].map((from) => this.metric("rendezvous_relayed_bytes_total", { from })));
  }

  async punches() {
    const count = (result) => this.metric("rendezvous_punches_total", { result });
    return { direct: await count("direct"), relayed: await count("relayed") };
  }

  /** A UDP game: the player sends numbered packets at 50 a second, and the server echoes them. */
  async echoGame(t, port = DOOR, address = "127.0.0.1") {
    const [ports, answered] = [new Set(), new Set()];
    const [server, player] = [await this.server.socket("bind", GAME), await this.client.socket("bind", 0, "0.0.0.0")];
    server.on("message", (packet, from) => (ports.add(from.port), server.send(packet, from.port, from.address)));
    player.on("message", (packet) => answered.add(Number(packet)));
    let sent = 0;
    const clock = setInterval(() => player.send(String(sent++), port, address), 20);
    player.on("close", () => clearInterval(clock));
    t.after(() => clearInterval(clock));
    return {
      /** The player's source ports, as the server sees them. */
      ports,
      /** Waits for answers to this many packets that are not yet sent. */
      goesOn(packets = 50) {
        const first = sent;
        return until("the game to go on", () => [...answered].filter((number) => number >= first).length >= packets);
      },
      /** How many of the packets sent so far get no answer. */
      async lost() {
        const before = sent;
        await this.goesOn();
        return before - [...answered].filter((number) => number < before).length;
      },
    };
  }
}

/** Notes in the test's report how long a step takes. */
export async function timed(t, what, step) {
  const start = performance.now();
  await step();
  t.diagnostic(`${what}: ${((performance.now() - start) / 1000).toFixed(1)} s`);
}
