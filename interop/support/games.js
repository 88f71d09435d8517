// Games built with Emscripten, and the sites that they are played on.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { run, scratch } from "./programs.js";

/** Gives NAME.js and what goes with it, by file name. */
export async function compile(name, ...args) {
  const folder = scratch();
  // Debian's Emscripten keeps its modules where only Debian's own Node.js looks.
  const env = { ...process.env, NODE_PATH: "/usr/share/nodejs" };
  await run("emcc", [...args, "-O1", "-o", join(folder, `${name}.js`)], { env });
  return Object.fromEntries(readdirSync(folder).map((file) => [file, readFileSync(join(folder, file))]));
}

/** A folder of these files. */
export function site(files) {
  const folder = scratch();
  for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), content);
  return folder;
}

export const TAG = '<script src="tollbridge.js"></script>';

export const html = (...parts) => `<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,">${parts.join("")}`;

/** The tags that run NAME.js with these arguments. */
export const game = (name, ...args) =>
  `<script>var Module = { arguments: ${JSON.stringify(args.map(String))} }</script><script src="${name}.js"></script>`;

/** Self-signed, so a page takes it only with `ignoreHTTPSErrors`. */
export async function certificate() {
  const folder = scratch();
  const [cert, key] = ["cert.pem", "key.pem"].map((name) => join(folder, name));
  const kind = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"];
  const names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"];
  await run("openssl", ["req", "-x509", ...kind, ...names, "-keyout", key, "-out", cert]);
  return { cert, key };
}
