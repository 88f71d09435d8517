// Games built with Emscripten, and the sites that they are played on.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { inRepository, run, scratch } from "./programs.js";

const [CONDA, BINARYEN] = ["emscripten/bin", "binaryen"].map((name) => inRepository(`interop/.cache/${name}`));

/** Each version's compiler, and what it needs in its environment. */
export const EMSCRIPTENS = {
  // Debian's keeps its modules where only Debian's own Node.js looks.
  3.1: ["/usr/bin/emcc", { NODE_PATH: "/usr/share/nodejs" }],
  4: [`${CONDA}/emcc`, { PATH: `${CONDA}:${process.env.PATH}`, EM_BINARYEN_ROOT: BINARYEN }],
};

/** Gives the file `output` and what goes with it, by name. */
export async function compileWith(version, output, ...args) {
  const [folder, [emcc, env]] = [scratch(), EMSCRIPTENS[version]];
  // The games are in C, so Emscripten need not build its C++ library. `nice` lets the tests that are running go first.
  await run("nice", [emcc, "-O1", "-sDEFAULT_TO_CXX=0", ...args, "-o", join(folder, output)], { env: { ...process.env, ...env } });
  return Object.fromEntries(readdirSync(folder).map((file) => [file, readFileSync(join(folder, file))]));
}

export const compile = (name, ...args) => compileWith(4, `${name}.js`, ...args);

/** A folder of these files. */
export function site(files) {
  const folder = scratch();
  for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), content);
  return folder;
}

export const TAG = '<script src="tollbridge.js"></script>';

export const tagWith = (attributes) => TAG.replace(">", ` ${attributes}>`);

export const html = (...parts) => `<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,">${parts.join("")}`;

/** The tags that run NAME.js with these arguments. */
export const game = (name, ...args) =>
  `<script>var Module = { arguments: ${JSON.stringify(args.map(String))} }</script><script src="${name}.js"></script>`;

/** Self-signed, so a page takes it only with `ignoreHTTPSErrors`. */
export async function certificate(...options) {
  const folder = scratch();
  const [cert, key] = ["cert.pem", "key.pem"].map((name) => join(folder, name));
  const kind = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"];
  const names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"];
  await run("openssl", ["req", "-x509", ...kind, ...names, ...options, "-keyout", key, "-out", cert]);
  return { cert, key };
}
