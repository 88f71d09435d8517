// Let's Encrypt's test CA, and a name server for it in which every name is this host.

import { readFileSync, writeFileSync } from "node:fs";
import { get } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";

import { certificate } from "./games.js";
import { Program, scratch, until } from "./programs.js";

export const DIRECTORY = "https://localhost:14000/dir";
const NAME_SERVER = "127.0.0.1:8053";

export class Pebble {
  #t;
  #program;

  /** `ca` is then the file that vouches for its server. */
  static async install(t) {
    const unused = ["http01", "https01", "tlsalpn01"].flatMap((name) => [`-${name}`, ""]);
    await new Program(t, "pebble-challtestsrv", [...unused, "-dns01", NAME_SERVER, "-management", "127.0.0.1:8055", "-defaultIPv6", ""]).prints(/Starting challenge servers/);
    const { cert, key } = await certificate("-addext", "basicConstraints=critical,CA:FALSE");
    return new Pebble(t, cert, key);
  }

  constructor(t, ca, key) {
    [this.#t, this.ca, this.key] = [t, ca, key];
  }

  /** Each start has a new root, and knows no account. Gives that root. */
  async start(lifeSeconds) {
    const addresses = { listenAddress: "127.0.0.1:14000", managementListenAddress: "127.0.0.1:15000", httpPort: 80, tlsPort: 443 };
    const config = join(scratch(), "pebble.json");
    writeFileSync(config, JSON.stringify({ pebble: { ...addresses, certificate: this.ca, privateKey: this.key, certificateValidityPeriod: lifeSeconds } }));
    // It would otherwise wait at random, and refuse good nonces at random.
    const env = { PEBBLE_VA_NOSLEEP: "1", PEBBLE_WFE_NONCEREJECT: "0" };
    this.#program = new Program(this.#t, "pebble", ["-config", config, "-dnsserver", NAME_SERVER, "-strict"], env);
    const root = () => new Promise((resolve, reject) => get("https://localhost:15000/roots/0", { ca: readFileSync(this.ca) }, resolve).on("error", reject));
    return until("the CA", async () => text(await root()));
  }

  get orders() {
    return this.#program.output.match(/Added order/g)?.length ?? 0;
  }

  stop() {
    return this.#program.stop();
  }
}
