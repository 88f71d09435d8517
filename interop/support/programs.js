// Outside programs and scratch folders that last as long as a test.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { networkInterfaces, tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const PATIENCE_MS = Number(process.env.PATIENCE_MS ?? 60_000);

/** The environment of an SDL game that shows and plays nothing. Mesa would otherwise still draw it, on the CPU. */
export const UNSEEN = { SDL_VIDEODRIVER: "offscreen", SDL_AUDIODRIVER: "dummy", GALLIUM_NOOP: "1" };

// Fixed ports, wildcard listeners and games that call home are safe only with no way out.
assert.ok(
  process.env.TOLLBRIDGE && Object.keys(networkInterfaces()).join() === "lo",
  "start the tests with interop/run, which gives them a network of their own",
);

const scratchRoot = mkdtempSync(join(tmpdir(), "tollbridge-interop-"));
process.on("exit", () => rmSync(scratchRoot, { recursive: true, force: true }));

export const scratch = () => mkdtempSync(`${scratchRoot}/`);

export const inRepository = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

export const fixture = (name) => inRepository(`interop/fixtures/${name}`);

/** Runs a program to its end, and rejects unless it exits with 0. */
export const run = promisify(execFile);

/** Polls until `probe` gives something truthy. A probe that throws has not succeeded yet. */
export async function until(what, probe) {
  let cause;
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(100)) {
    try {
      const found = await probe();
      if (found) return found;
    } catch (error) {
      cause = error;
    }
  }
  throw new Error(`gave up waiting for ${what}`, { cause });
}

/** A program that runs beside a test, and is stopped after it. */
export class Program {
  output = "";
  #child;
  #running = true;

  constructor(t, command, args, env = {}) {
    this.#child = spawn(command, args, { env: { ...process.env, ...env }, stdio: ["ignore", "pipe", "pipe"] });
    for (const stream of [this.#child.stdout, this.#child.stderr]) {
      stream.setEncoding("utf8").on("data", (text) => (this.output += text));
    }
    this.exited = once(this.#child, "close").then(([code, signal]) => {
      this.#running = false;
      return code ?? signal;
    });
    t.after(() => this.stop());
  }

  /** Waits for a match in its output, and shows the output if none comes. */
  async prints(pattern) {
    await until(pattern, () => pattern.test(this.output) || !this.#running).catch(() => {});
    const found = pattern.exec(this.output);
    assert.ok(found, `${this.#child.spawnfile} did not print ${pattern}, but:\n${this.output}`);
    return found;
  }

  get pid() {
    return this.#child.pid;
  }

  signal(name) {
    this.#child.kill(name);
  }

  async stop(signal = "SIGTERM") {
    this.#child.kill(signal);
    const force = setTimeout(() => this.#child.kill("SIGKILL"), 10_000);
    await this.exited.finally(() => clearTimeout(force));
  }
}
