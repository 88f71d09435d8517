// A real Redis, and proxies that share it.

import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect as dial, createServer } from "node:net";
import { join } from "node:path";

import { ask, connect } from "./peers.js";
import { Program, fixture, run, scratch, until } from "./programs.js";
import { READY } from "./proxy.js";

export const REDIS_PORT = 6379;
const SECRET = "a secret that only these tests know";

/** It keeps nothing on disk. REDIS_SERVER names another program, such as Valkey. */
export async function startRedis(t, ...options) {
  const settings = ["--save", "", "--dir", scratch(), "--bind", "127.0.0.1", ...options];
  const redis = new Program(t, process.env.REDIS_SERVER ?? "redis-server", settings);
  await redis.prints(/Ready to accept connections/);
  return redis;
}

export const redisCli = async (...args) => (await run("redis-cli", args)).stdout.trim();

/** A way to Redis that can be cut, or can lose the reply to a request that has `fatalWord` in it. */
export async function startLink(t, port) {
  const sockets = new Set();
  const link = {
    isCut: false,
    fatalWord: "",
    cut() {
      link.isCut = true;
      sockets.forEach((socket) => socket.destroy());
    },
  };
  const server = createServer((near) => {
    if (link.isCut) return near.destroy();
    const far = dial(REDIS_PORT, "127.0.0.1");
    let isDoomed = false;
    near.on("data", (request) => {
      if (link.fatalWord && request.includes(link.fatalWord)) [isDoomed, link.fatalWord] = [true, ""];
      far.write(request);
    });
    far.on("data", (reply) => (isDoomed ? near.destroy() : near.write(reply)));
    for (const socket of [near, far]) {
      sockets.add(socket.setNoDelay());
      socket.on("error", () => {}).on("close", () => [near, far].forEach((it) => it.destroy()));
    }
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  t.after(() => (link.cut(), server.close()));
  return link;
}

/** The words of the first command in `text` and what follows it, if it is whole. */
function splitCommand(text) {
  const [start, count] = /^\*(\d+)\r\n/.exec(text) ?? [];
  if (!start) return undefined;
  const words = [];
  let rest = text.slice(start.length);
  while (words.length < count) {
    const [header, length] = /^\$(\d+)\r\n/.exec(rest) ?? [];
    const end = header?.length + Number(length);
    if (!header || rest.length < end + 2) return undefined;
    words.push(rest.slice(header.length, end));
    rest = rest.slice(end + 2);
  }
  return { words, rest };
}

/** A way to Redis on which `review` sees each command's words. It may change them, or give an error to answer with. */
export async function startStrictLink(t, port, review) {
  const server = createServer((near) => {
    const far = dial(REDIS_PORT, "127.0.0.1");
    let received = "";
    near.setEncoding("latin1").on("data", (text) => {
      received += text;
      const command = splitCommand(received);
      if (!command) return;
      const [{ words, rest }, error] = [command, review(command.words)];
      received = rest;
      if (error) near.write(`-ERR ${error}\r\n`);
      else far.write(`*${words.length}\r\n${words.map((it) => `$${it.length}\r\n${it}\r\n`).join("")}`, "latin1");
    });
    far.pipe(near);
    const close = () => [near, far].forEach((it) => it.destroy());
    for (const socket of [near, far]) socket.on("error", () => {}).on("close", close);
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  t.after(() => void server.close());
}

export async function singleUseTicket() {
  const env = { ...process.env, TOLLBRIDGE_TICKET_SECRET: SECRET };
  return (await run(process.env.TOLLBRIDGE, ["ticket", "--single-use"], { env })).stdout.trim();
}

/** Proxy number `n`, in front of a server on UDP port 7777. */
export async function startMember(t, n, store = "redis://127.0.0.1", env = {}) {
  const [admin, url] = [`127.0.0.1:${9560 + n}`, `ws://127.0.0.1:${8340 + n}`];
  const route = {
    upstream: "udp://127.0.0.1:7777",
    scripts: [fixture("fleet.lua")],
    limits: { connects_per_second: "off", packets_per_second: "off" },
  };
  const routes = {
    open: { ...route, listen: `${url}/open` },
    paid: { ...route, listen: `${url}/paid`, tickets: { secret: SECRET } },
    anywhere: { listen: `${url}/to`, upstream: "path", allow: ["tcp://127.0.0.1:6379"] },
  };
  const config = join(scratch(), "config.json");
  writeFileSync(config, JSON.stringify({ drain: "0s", workers: 1, admin: { listen: admin }, store, routes }));
  const program = new Program(t, process.env.TOLLBRIDGE, ["run", config], { RUST_LOG: "debug", ...env });
  await program.prints(READY);

  const commands = await connect(t, `${url}/open`);
  const page = async (path) => await fetch(`http://${admin}${path}`);
  const member = {
    program,
    config,
    page,
    ask: (command) => ask(commands, command),
    connect: (path, localAddress) => connect(t, url + path, { localAddress }),
    /** "open", or the status that the client was refused with. */
    knock: (path, localAddress) =>
      member.connect(path, localAddress).then(
        () => "open",
        (error) => error.message.split(" ").at(-1),
      ),
    cli: (...args) => run(process.env.TOLLBRIDGE, [...args, "--admin", admin]),
    bans: async () => (await (await page("/api/v1/bans")).text()).match(/127\.0\.0\.\d+/g)?.sort() ?? [],
    async metric(name) {
      const line = new RegExp(`^tollbridge_store_${name} (\\S+)$`, "m");
      return Number(line.exec(await (await page("/metrics")).text())?.[1]);
    },
  };
  return member;
}

/** Waits until `probe` gives `wanted` for every one of `members`. */
export function agree(members, wanted, probe) {
  return until(`all to give ${wanted} for ${probe}`, async () => {
    const found = await Promise.all(members.map(probe));
    if (found.every((it) => String(it) === String(wanted))) return true;
    throw new Error(`they give ${JSON.stringify(found)}`);
  });
}
