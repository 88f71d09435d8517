// A small internet of network namespaces. None has a name or a route out, and each ends with its test.
//
//   machines ── home router, NAT ──┐
//                                  ├── internet ── public machine
//   machines ── home router, NAT ──┘

import { spawn } from "node:child_process";
import { once } from "node:events";

import { fixture, Program, run, until } from "./programs.js";

export const PUBLIC = "203.0.113.1";
const HOMES = "198.51.100";
const LAN = "192.168.1";
const GATEWAY = "203.0.113.254";

/** The address that `addInterface` gives the test's own namespace. */
export const INTERFACE = "192.0.2.1";

/** Browsers use WebRTC only from an interface that has the default route. This one's cable leads nowhere. */
export async function addInterface() {
  // Chromium drops its requests when an interface changes. So there is no IPv6 address, which would come a second later.
  const ends = ["near", "far"].flatMap((end) => [`link set ${end} addrgenmode none`, `link set ${end} up`]);
  const commands = ["link add near type veth peer name far", ...ends, `address add ${INTERFACE}/24 dev near`, "route add default dev near"];
  for (const command of commands) await run("ip", command.split(" "));
  await until("the cable's ends", async () => (await run("ip", ["link"])).stdout.match(/state UP/g).length >= 2);
}

/** One namespace. */
class Machine {
  #t;
  #holder;
  #turn = Promise.resolve();

  static async boot(t) {
    const machine = new Machine(t);
    await once(machine.#holder, "message", { signal: AbortSignal.timeout(60_000) });
    await machine.ip("link set lo up");
    return machine;
  }

  constructor(t) {
    const args = ["--net", process.execPath, fixture("machine.js")];
    this.#t = t;
    this.#holder = spawn("unshare", args, { stdio: ["ignore", "ignore", "inherit", "ipc"] });
    /** What `nsenter` needs to run a program here. */
    this.entry = `--net=/proc/${this.#holder.pid}/ns/net`;
    t.after(() => this.#holder.kill());
  }

  start(command, args, env) {
    return new Program(this.#t, "nsenter", [this.entry, command, ...args], env);
  }

  async run(command, args, input = "") {
    const running = run("nsenter", [this.entry, command, ...args], { timeout: 60_000 });
    running.child.stdin.on("error", () => {}).end(input);
    return (await running).stdout;
  }

  ip(...commands) {
    return this.run("ip", ["-batch", "-"], commands.join("\n"));
  }

  /** Adds a table of nftables, and gives a function that removes it. */
  async table(name, body) {
    await this.run("nft", [`table ip ${name} {\n${body}\n}`]);
    return () => this.run("nft", [`delete table ip ${name}`]);
  }

  /** Counts the packets that match at a hook, and gives a function that reads the count. */
  async count(name, hook, match, verdict = "") {
    await this.table(name, `counter seen {}\n${chain(hook, `${match} counter name seen ${verdict}`)}`);
    return async () => Number(/packets (\d+)/.exec(await this.run("nft", [`list counter ip ${name} seen`]))[1]);
  }

  /** Lays a cable from a new interface here to a new one on `other`. */
  async cable(near, other, far) {
    // As on a real wire, a batch of datagrams travels, and is lost, one by one.
    const single = "gso_max_segs 1";
    await this.ip(`link add ${near} up ${single} type veth peer name ${far} ${single} netns ${other.#holder.pid}`);
    await other.ip(`link set ${far} up`);
  }

  /** A socket of this machine: UDP for `bind`, and TCP for `listen` and `connect`. */
  socket(kind, port, host = "127.0.0.1") {
    const ask = async () => {
      this.#holder.send({ kind, port, host });
      const [{ error }, socket] = await once(this.#holder, "message");
      if (error) throw new Error(error);
      this.#t.after(() => (kind === "connect" ? socket.destroy() : socket.close()));
      return socket;
    };
    return (this.#turn = this.#turn.then(ask, ask));
  }
}

export const chain = (hook, ...rules) => `chain ${hook} {\ntype filter hook ${hook} priority 0\n${rules.join("\n")}\n}`;

async function bootRouter(t) {
  const router = await Machine.boot(t);
  await router.run("sh", ["-c", "echo 1 >/proc/sys/net/ipv4/ip_forward"]);
  return router;
}

export class Internet {
  #t;
  #last = 1;

  static async build(t) {
    const internet = new Internet();
    internet.#t = t;
    [internet.router, internet.public] = await Promise.all([bootRouter(t), Machine.boot(t)]);
    await internet.router.cable("public", internet.public, "wan");
    await internet.router.ip(`address add ${GATEWAY}/32 dev lo`);
    await internet.#assign("public", internet.public, PUBLIC);
    return internet;
  }

  async #assign(line, machine, address) {
    await this.router.ip(`route add ${address} dev ${line}`);
    await machine.ip("address flush dev wan", `address add ${address}/32 dev wan`, `route replace default via ${GATEWAY} dev wan onlink`);
    machine.address = address;
  }

  /**
   * A router that does no hairpinning, with a network behind it. It keeps a socket's port outside unless `random`.
   * With no `firewall`, it takes packets from outside as its own, and remembers them.
   */
  async home({ random = false, firewall = true } = {}) {
    const [router, line] = [await bootRouter(this.#t), `home${++this.#last}`];
    const renumber = () => this.#assign(line, router, `${HOMES}.${++this.#last}`);
    await this.router.cable(line, router, "wan");
    await renumber();
    await router.ip("link add lan up type bridge", `address add ${LAN}.1/24 dev lan`);
    const masquerade = `oifname wan masquerade ${random ? "fully-random" : ""}`;
    await router.table("nat", `chain out {\ntype nat hook postrouting priority srcnat\n${masquerade}\n}`);
    const unasked = "iifname wan ct state != { established, related } drop";
    if (firewall) await router.table("firewall", `${chain("input", unasked)}\n${chain("forward", unasked)}`);

    const plugIn = async () => {
      const [machine, number] = [await Machine.boot(this.#t), ++this.#last];
      await router.cable(`port${number}`, machine, "lan");
      await router.ip(`link set port${number} master lan`);
      await machine.ip(`address add ${LAN}.${number}/24 dev lan`, `route add default via ${LAN}.1`);
      return Object.assign(machine, { address: `${LAN}.${number}`, home });
    };
    const home = { router, line, renumber, plugIn, forget: () => router.run("conntrack", ["--flush"]) };
    return home;
  }

  /** Drops all that goes from home to home, and gives a function that lifts the cut. */
  cut() {
    return this.router.table("cut", chain("forward", `ip saddr ${HOMES}.0/24 ip daddr ${HOMES}.0/24 drop`));
  }

  /** Loses packets at random on a home's line. Gives a function that reads how many, up and down. */
  async lose({ line }, percent) {
    const lose = (name, way) => this.router.count(name, "forward", `${way} ${line} numgen random mod 100 < ${percent}`, "drop");
    const [up, down] = [await lose("upward", "iifname"), await lose("downward", "oifname")];
    return async () => [await up(), await down()];
  }
}
