// The real binary, and what its admin port says.

import { writeFileSync } from "node:fs";
import { join } from "node:path";

import { Program, scratch } from "./programs.js";

export const ADMIN = "127.0.0.1:9560";
export const READY = /\bready version=/;

export async function startCommand(t, args) {
  const proxy = new Program(t, process.env.TOLLBRIDGE, args, { RUST_LOG: "info" });
  await proxy.prints(READY);
  return proxy;
}

export function startProxy(t, routes, admin = ADMIN, more = {}) {
  const config = join(scratch(), "config.json");
  writeFileSync(config, JSON.stringify({ drain: "0s", admin: { listen: admin }, routes, ...more }));
  return startCommand(t, ["run", config]);
}

export const scrape = async (admin = ADMIN) => (await fetch(`http://${admin}/metrics`)).text();

/** The live sessions, newest first. */
export const sessions = async () => (await (await fetch(`http://${ADMIN}/api/v1/sessions`)).json()).sessions;

/** The sum of the series of `tollbridge_NAME` that have these labels. */
export const metric = async (name, labels) => total(await scrape(), name, labels);

/** The same, in a scrape. */
export function total(scraped, name, labels = {}) {
  const wanted = Object.entries(labels).map(([key, value]) => `${key}="${value}"`);
  return scraped
    .split("\n")
    .filter((line) => line.startsWith(`tollbridge_${name}{`) && wanted.every((label) => line.includes(label)))
    .reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
}
