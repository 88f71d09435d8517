// A proxy with a route for each thing that the dashboards chart, and the clients that make it happen.

import assert from "node:assert/strict";
import { on } from "node:events";
import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { blockDirectPaths, fails, figure, JOIN, player, Rendezvous, TOKEN, VIA } from "./hosting.js";
import { joinRoom } from "./member.js";
import { ask, connect, udpServer } from "./peers.js";
import { fixture, inRepository, run, scratch, until } from "./programs.js";
import { ADMIN, metric, scrape, startCommand } from "./proxy.js";

const [ECHO, CLOSED, ARENA] = [7777, 7778, 7779];
const ARENA_INFO = Buffer.from("\xff\xff\xff\xffinfoResponse\n\\hostname\\Arena\\mapname\\dm1\\clients\\3\\sv_maxclients\\8", "latin1");
const HEALTH = { probe: "quake3", every: "200ms", timeout: "10s" };
/** Of counted.yaml. A packet is its number, one of these, and the message's fields. */
const [DATA, ACK, GUID, UNKNOWN] = [0, 3, 4, 9];

const ROUTES = {
  scripted: { scripts: [fixture("trouble.lua")], clients: { shared: [] } },
  decoded: { decoder: inRepository("tests/lua/counted.yaml"), scripts: [fixture("no_guids.lua")], capture: { dir: "kept" } },
  spoilt: { capture: { dir: "spoilt" } },
  narrow: { limits: { sessions: 1, packets_per_second: 1 } },
  lossy: { impair: { client: { loss: "100%" } } },
  dead: { upstream: `udp://127.0.0.1:${CLOSED}` },
  checked: { upstream: { file: "servers.txt" }, fallback: `udp://127.0.0.1:${CLOSED}`, health: HEALTH },
  asleep: {
    upstream: `udp://127.0.0.1:${CLOSED}`,
    decoder: "quake3",
    health: HEALTH,
    scripts: [{ file: "builtin:wake", with: { start: `http://127.0.0.1:${CLOSED}/start` } }],
  },
  secure: { listen: "wss://127.0.0.1:8349", tls: { cert: "cert.pem", key: "key.pem" } },
  ordered: { listen: "wss://127.0.0.1:8350", tls: { acme: { domains: "game.test", directory: `https://127.0.0.1:${CLOSED}/` } } },
  token: { upstream: "token", tokens: "tokens" },
  path: { upstream: "path", allow: `udp://127.0.0.1:${ECHO}` },
  prefix: { upstream: "prefix", allow: `udp://127.0.0.1:${ECHO}` },
  party: { upstream: "lan", lan: { members: 2 } },
};
export const ROUTE_NAMES = Object.keys(ROUTES);

const url = (path) => `ws://127.0.0.1:8348/${path}`;

export const ban = (admin) => run(process.env.TOLLBRIDGE, ["ban", "127.0.0.9", "--admin", admin]);

/** Starts a proxy with one route, which nobody uses. */
export function startSpare(t, admin, more) {
  const config = join(scratch(), "config.json");
  const routes = { spare: { listen: "udp://:0", upstream: `udp://127.0.0.1:${ECHO}` } };
  writeFileSync(config, JSON.stringify({ drain: "0s", admin: { listen: admin }, routes, ...more }));
  return startCommand(t, ["run", config]);
}

export class Scenario {
  #t;
  #folder = scratch();
  #rendezvous;

  constructor(t) {
    this.#t = t;
  }

  async start() {
    const route = ([name, keys]) => [name, { listen: url(name), upstream: `udp://127.0.0.1:${ECHO}`, ...keys }];
    const routes = Object.fromEntries(Object.entries(ROUTES).map(route));
    this.#write("tokens", `red: 127.0.0.1:${ECHO}\n`);
    const request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=game -addext subjectAltName=DNS:game";
    await run("openssl", [...request.split(" "), "-keyout", "key.pem", "-out", "cert.pem"], { cwd: this.#folder });
    const rendezvous = { listen: VIA, token: TOKEN, limits: { bytes_per_second: "16KiB" } };
    const [lists, http] = [{ vips: "vips.txt" }, { allow: `http://127.0.0.1:${CLOSED}` }];
    this.#write("vips.txt", "alice\n");
    this.#write("servers.txt", `udp://127.0.0.1:${ARENA}\n`);
    const config = { drain: "0s", admin: { listen: ADMIN }, access_log: "log/sessions.jsonl", lists, http, rendezvous, routes };
    this.#write("config.json", JSON.stringify(config));
    await udpServer(this.#t, ARENA, () => ARENA_INFO);
    await udpServer(this.#t, ECHO);
    this.#rendezvous = new Rendezvous(this.#t, await startCommand(this.#t, ["run", join(this.#folder, "config.json")]));
    await until("the server file to be read", async () => (await scrape()).includes("tollbridge_server_list_failed{"));
  }

  refused(path, status = /403/) {
    return assert.rejects(connect(this.#t, url(path)), status);
  }

  /** Each kind of trouble, and as far as possible just once. */
  async causeTrouble() {
    await this.refused("token");
    await this.refused(`path/udp/127.0.0.1/${CLOSED}`);
    await this.#send("prefix", [[127, 0, 0, 1, CLOSED >> 8, CLOSED & 255, 0]]);
    await this.#send("narrow", Array(100).fill("flood"));
    await this.refused("narrow", /503/);
    await this.#send("scripted", ["drop", "ping", "call", "fail", "ban"], { localAddress: "127.0.0.7" });
    await ban(ADMIN);
    await this.#send("decoded", [[0, GUID, ...Array(8).fill(0)], [1, UNKNOWN]]);
    await this.#send("lossy", ["lost"]);
    await this.#send("dead", ["anyone?"]);

    await ask(await this.#send("checked", []), "anyone?");
    assert.ok((await fetch(`http://${ADMIN}/api/v1/servers/127.0.0.1:${ARENA}/drain`, { method: "PUT", headers: { "Content-Type": "application/json" } })).ok);
    this.#write("servers.txt", "");

    const member = await joinRoom(this.#t, url("party"), "secret");
    const leaver = await joinRoom(this.#t, url("party"), "secret");
    leaver.send(member.address, "bound");
    // Only the datagram shows that the proxy knows the leaver's port. The list of members may come before it.
    for await (const [frame] of on(member.socket, "message", { signal: AbortSignal.timeout(30_000) })) {
      if (frame.includes("bound")) break;
    }
    leaver.socket.terminate();
    await until("a broadcast to miss a member", () => (member.send("255.255.255.255", "any games?"), metric("room_undelivered_total")));
    member.send("192.0.2.1", "outside the room");
    await assert.rejects(joinRoom(this.#t, url("party"), "secret"), /room_full/);

    for (const folder of ["spoilt", "log"]) {
      renameSync(join(this.#folder, folder), join(this.#folder, `${folder}.old`));
      this.#write(folder, "a file where the folder was");
    }
    (await this.#send("spoilt", [])).terminate();
    await this.#send("spoilt", ["not captured"]);

    const resumable = "scripted?resume=8d1f0c6b2a9e4d37";
    await ask(await this.#send(resumable, []), "here");
    await ask(await this.#send(resumable, []), "back");

    this.#write("config.json", "{");
    await until("the reload fails", () => metric("reloads_total", { result: "failure" }));
  }

  /** A join that comes too early, one that is relayed and sends too much, and a STUN request. */
  async hostBehindNat() {
    await fails(this.#rendezvous.joinArgs(), "no game has this name");
    await blockDirectPaths(this.#t);
    await this.#rendezvous.host(`udp://127.0.0.1:${ECHO}`);
    await this.#rendezvous.join();
    const flooder = await player(this.#t, JOIN.udp);
    await until("the relay drops a packet", () => {
      for (let count = 0; count < 50; count++) flooder.send(Buffer.alloc(1000));
      return figure("dropped_packets_total");
    });
    await ask(await player(this.#t, `udp://${VIA}`), Buffer.from("000100002112a442".padEnd(40, "0"), "hex"));
  }

  /** A player whose packets are lost, repeated and late. The echo does the same to the server's. */
  async play() {
    const player = await this.#send("decoded", []);
    for (let ten = 0; ten < 300; ten += 10) {
      for (const number of [1, 2, 2, 4, 6, 5, 7, 8, 9].map((n) => ten + n)) await ask(player, [number, DATA]);
      await ask(player, [ten + 10, ACK, ten + 9]);
    }
  }

  dropAnother() {
    return this.#send("scripted", ["drop"]);
  }

  async #send(path, packets, options) {
    const socket = await connect(this.#t, url(path), options);
    for (const packet of packets) socket.send(Buffer.from(packet));
    return socket;
  }

  #write(name, text) {
    writeFileSync(join(this.#folder, name), text);
  }
}
