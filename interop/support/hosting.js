// A rendezvous, the `host` and `join` commands that meet at it, and their players.

import assert from "node:assert/strict";
import { createSocket } from "node:dgram";
import { on, once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect as dial } from "node:net";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";

import { connect, tcpServer, udpServer } from "./peers.js";
import { Program, run, scratch, until } from "./programs.js";
import { ADMIN, scrape, startCommand } from "./proxy.js";

export const [VIA, WILDCARD] = ["127.0.0.1:3478", "0.0.0.0:3478"];
export const TOKEN = "a token that only these tests know";
const NAME = "party";
export const GAME_PORT = 7777;
export const GAME = { udp: `udp://127.0.0.1:${GAME_PORT}`, tcp: `tcp://127.0.0.1:${GAME_PORT}` };
export const ROUTE = { udp: "udp://127.0.0.1:8000", tcp: "tcp://127.0.0.1:8000", ws: "ws://127.0.0.1:8348" };
export const JOIN = { udp: "udp://127.0.0.1:9000", tcp: "tcp://127.0.0.1:9000" };

export const api = (path, method) => fetch(`http://${ADMIN}/api/v1/${path}`, { method });
export const games = async () => (await (await api("games")).json()).games;

/** Waits until `probe` gives `wanted`, and shows what it gives if it never does. */
export async function becomes(probe, wanted) {
  await until(probe, async () => isDeepStrictEqual(await probe(), wanted)).catch(async () => assert.deepEqual(await probe(), wanted));
}

/** One series, by what follows `tollbridge_rendezvous_`. */
export async function figure(series) {
  const line = (await scrape()).split("\n").find((it) => it.startsWith(`tollbridge_rendezvous_${series} `));
  return Number(line?.split(" ")[1]);
}

/** Runs the binary to its end. Gives its `code`, `stdout` and `stderr`. */
export const outcome = (args, env) =>
  run(process.env.TOLLBRIDGE, args, { timeout: 30_000, env: { ...process.env, ...env } }).then(
    (printed) => ({ code: 0, ...printed }),
    (failure) => failure,
  );

export async function fails(args, message, env) {
  const { code, stdout, stderr } = await outcome(args, env);
  assert.ok(stderr.includes(message), `${args.join(" ")} did not say "${message}", but:\n${stdout}${stderr}`);
  assert.deepEqual({ code, stdout }, { code: 1, stdout: "" });
}

const flags = (options) =>
  Object.entries(options).flatMap(([flag, values]) => [values ?? []].flat().map((value) => (value === true ? `--${flag}` : `--${flag}=${value}`)));

/** The commands for the rendezvous that a proxy has opened. Options are flags, and null leaves one out. Games are public by default. */
export class Rendezvous {
  #t;

  constructor(t, proxy) {
    this.#t = t;
    this.proxy = proxy;
  }

  /** The newest that the proxy has logged. */
  get fingerprint() {
    return [...this.proxy.output.matchAll(/rendezvous is open.*fingerprint="?([0-9a-f]{64})\b/g)].at(-1)?.[1];
  }

  hostArgs(game = GAME.udp, options) {
    return ["host", game, ...this.#flags({ name: NAME, token: TOKEN, public: true, ...options })];
  }

  joinArgs(listen = JOIN.udp, { name = NAME, ...options } = {}) {
    return ["join", name, ...this.#flags({ listen, ...options })];
  }

  listArgs(options) {
    return ["join", ...this.#flags(options)];
  }

  host(game, options, env) {
    return this.#start(this.hostArgs(game, options), env, /^hosting /m);
  }

  /** The program's `url` is where its players go. */
  async join(listen, options, env) {
    const program = await this.#start(this.joinArgs(listen, options), env, /^joined /m);
    [, program.url] = await program.prints(/connect the game to (\S+)\n/);
    return program;
  }

  #flags(options) {
    return flags({ via: VIA, fingerprint: this.fingerprint, ...options });
  }

  async #start(args, env, line) {
    const program = new Program(this.#t, process.env.TOLLBRIDGE, args, { RUST_LOG: "info", ...env });
    await program.prints(line);
    return program;
  }
}

/** Each test's config and key, so that a second start is a restart. */
const folders = new WeakMap();

/** Starts a proxy, which `reload` gives other settings and routes. Settings of null leave the rendezvous out. */
export async function startRendezvous(t, settings, routes) {
  if (!folders.has(t)) folders.set(t, scratch());
  const file = join(folders.get(t), "config.json");
  const write = (settings, routes) => {
    const rendezvous = settings === null ? undefined : { listen: VIA, token: TOKEN, ...settings };
    writeFileSync(file, JSON.stringify({ drain: "0s", admin: { listen: ADMIN }, rendezvous, routes }));
  };
  write(settings, routes);
  const rendezvous = new Rendezvous(t, await startCommand(t, ["run", file]));
  rendezvous.reload = async (settings, newRoutes = routes) => {
    write(settings, newRoutes);
    const answer = await api("reload", "POST");
    assert.ok(answer.ok, await answer.text());
  };
  return rendezvous;
}

/** One route to the host, with a listener of each kind. */
export const routeToHost = (more) => ({ [NAME]: { listen: Object.values(ROUTE), upstream: `host://${NAME}`, ...more } });

export const echoGame = (t, protocol) =>
  protocol === "udp" ? udpServer(t, GAME_PORT) : tcpServer(t, GAME_PORT, (socket) => socket.setNoDelay().pipe(socket));

/** Keeps joins relayed. Only between a join and its host are both ports the system's choice. Gives the way to undo it. */
export async function blockDirectPaths(t) {
  const rule = "udp sport >= 32768 udp dport >= 32768 drop";
  await run("nft", [`table inet relayed { chain input { type filter hook input priority 0; ${rule}; }; }`]);
  const unblock = () => run("nft", ["flush ruleset"]);
  t.after(unblock);
  return unblock;
}

/** Gives loopback another address. Whoever sends to it also comes from it. */
export async function secondAddress() {
  await run("ip", ["address", "replace", "127.0.0.5/32", "dev", "lo"]);
  return "127.0.0.5";
}

/** A client of any kind, with a WebSocket's `send` and "message". On TCP a message is whatever one read gives. */
export async function player(t, url) {
  const { protocol, hostname, port } = new URL(url);
  if (protocol === "ws:") return connect(t, url);
  const socket = protocol === "udp:" ? createSocket("udp4") : dial({ host: hostname, port, noDelay: true });
  if (protocol === "udp:") {
    socket.connect(Number(port), hostname);
    t.after(() => socket.close());
  } else {
    socket.send = socket.write;
    socket.on("newListener", (event) => event === "message" && socket.once("data", (data) => socket.emit("message", data)));
    t.after(() => socket.destroy());
  }
  await once(socket, "connect");
  return socket.on("error", () => {});
}

/** Sends the packets at once, and expects each back whole, in any order. */
export async function echoes(socket, packets) {
  const missing = [...packets];
  const replies = on(socket, "message", { signal: AbortSignal.timeout(30_000) });
  for (const packet of packets) socket.send(packet);
  try {
    for await (const [reply] of replies) {
      const index = missing.findIndex((packet) => packet.equals(reply));
      assert.notEqual(index, -1, `nobody sent these ${reply.length} bytes`);
      missing.splice(index, 1);
      if (missing.length === 0) return;
    }
  } catch (error) {
    if (error.name !== "AbortError") throw error;
    assert.fail(`packets of ${missing.map(({ length }) => length)} bytes did not come back`);
  }
}

/** Asks a UDP game until it answers, as a player does while the way is being mended. */
export async function insist(socket, text) {
  const asking = setInterval(() => socket.send(text), 100);
  try {
    const answers = on(socket, "message", { signal: AbortSignal.timeout(60_000) });
    for await (const [answer] of answers) if (String(answer).endsWith(text)) return String(answer);
  } finally {
    clearInterval(asking);
  }
}
