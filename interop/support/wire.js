// A link between a browser and the proxy's port 8348, for TCP and UDP, that can be slowed and broken.

import { createSocket } from "node:dgram";
import { once } from "node:events";
import { connect, createServer } from "node:net";

import { run } from "./programs.js";

const [NEAR, FAR, PORT] = ["127.0.0.2", "127.0.0.1", 8348];
export const WIRE_URL = `http://${NEAR}:${PORT}/`;

export class Wire {
  /** In milliseconds, each way. */
  delay = { tcp: 0, udp: 0 };
  /** Which directions lose all their datagrams. */
  swallows = { up: false, down: false };
  /** The share of the other datagrams that is lost, each way. */
  loss = 0;
  /** A socket toward the proxy for each of the browser's UDP ports. */
  flows = new Map();
  #pairs = [];
  #t;
  #near;

  /** `near` is the address on the browser's side. */
  static async lay(t, delay, near = NEAR) {
    const wire = new Wire();
    [wire.#t, wire.#near] = [t, near];
    Object.assign(wire.delay, delay);
    await Promise.all([wire.#forwardTcp(), wire.#forwardUdp()]);
    return wire;
  }

  /** Resets the TCP connections that it has. It goes on taking new ones. */
  reset() {
    this.#pairs.splice(0).flat().forEach((socket) => socket.destroyed || socket.resetAndDestroy());
  }

  /** Leaves the TCP connections that it has open, and passes nothing more on them. */
  silence() {
    this.#pairs.splice(0).flat().forEach((socket) => socket.removeAllListeners("data").removeAllListeners("close").resume());
  }

  /** Has the kernel drop every packet on the browser's side, and gives a function that ends that. */
  async cut() {
    const rules = ["saddr", "daddr"].map((end) => `ip ${end} ${this.#near} drop`).join("\n");
    await run("nft", [`table ip cut {\nchain input {\ntype filter hook input priority 0\n${rules}\n}\n}`]);
    const mend = () => run("nft", ["add table ip cut; delete table ip cut"]);
    this.#t.after(mend);
    return mend;
  }

  #later(protocol, act) {
    if (this.delay[protocol]) setTimeout(act, this.delay[protocol]);
    else act();
  }

  async #forwardTcp() {
    const sockets = [];
    const server = createServer({ noDelay: true }, (near) => {
      const far = connect({ host: FAR, port: PORT, noDelay: true });
      for (const [from, to] of [[near, far], [far, near]]) {
        from.on("data", (data) => this.#later("tcp", () => to.write(data)));
        from.on("close", () => this.#later("tcp", () => to.end())).on("error", () => {});
      }
      sockets.push(near, far);
      this.#pairs.push([near, far]);
    });
    await once(server.listen(PORT, this.#near), "listening");
    this.#t.after(() => (sockets.forEach((socket) => socket.destroy()), server.close()));
  }

  async #forwardUdp() {
    const near = createSocket("udp4");
    let isOpen = true;
    let seed = 1;
    const isLost = (way) => this.swallows[way] || (seed = (seed * 48271) % 0x7fffffff) / 0x7fffffff < this.loss;
    const pass = (way, socket, ...datagram) => isLost(way) || this.#later("udp", () => isOpen && socket.send(...datagram));
    near.on("message", (datagram, { port, address }) => {
      if (!this.flows.has(port)) this.flows.set(port, createSocket("udp4").on("message", (reply) => pass("down", near, reply, port, address)));
      pass("up", this.flows.get(port), datagram, PORT, FAR);
    });
    await once(near.bind(PORT, this.#near), "listening");
    this.#t.after(() => ((isOpen = false), [near, ...this.flows.values()].forEach((socket) => socket.close())));
  }
}
