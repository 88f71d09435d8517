// The configs in config/, and what the proxy knows of their servers.

import { readFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { load } from "js-yaml";

import { inRepository, run, until } from "./programs.js";
import { ADMIN, startProxy } from "./proxy.js";

/** Runs config/NAME.yaml, once `edit` has changed its routes. */
export function startExample(t, name, edit = () => {}) {
  const { routes, ...more } = load(readFileSync(inRepository(`config/${name}.yaml`), "utf8"));
  edit(routes);
  return startProxy(t, routes, ADMIN, more);
}

export const servers = async () => (await (await fetch(`http://${ADMIN}/api/v1/servers`)).json()).servers;

/** Waits until this field of each server is as wanted, and gives the servers. */
export const awaitServers = (field, wanted) =>
  until(`the servers' ${field} to be ${JSON.stringify(wanted)}`, async () => {
    const all = await servers();
    if (isDeepStrictEqual(all.map((server) => server[field]), wanted)) return all;
    throw new Error(JSON.stringify(all));
  });

/** The rows that `tollbridge servers` prints, each as its words. */
export async function serversCommand(...args) {
  const { stdout } = await run(process.env.TOLLBRIDGE, ["servers", "--admin", ADMIN, ...args]);
  return stdout.trim().split("\n").slice(1).map((row) => row.split(/\s+/));
}
