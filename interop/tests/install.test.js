import assert from "node:assert/strict";
import { appendFileSync, cpSync, existsSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { ask, connect, udpServer } from "../support/peers.js";
import { inRepository, Program, run, scratch } from "../support/programs.js";
import { ADMIN, metric, READY } from "../support/proxy.js";

const CHECKOUT = inRepository("");
const PACKAGE = ["package", "--offline", "--locked", "--allow-dirty", "--no-verify"];
const CRATES = ["tollbridge-decode", "tollbridge-model", "tollbridge-pcap"];

const output = async (cwd, command, ...args) => (await run(command, args, { cwd })).stdout.trim();
// `nice` lets the tests that are running go first.
const cargo = (...args) => output(CHECKOUT, "nice", "cargo", ...args);
const metadata = JSON.parse(await cargo("metadata", "--offline", "--no-deps", "--format-version", "1"));
const { version } = metadata.packages.find(({ name }) => name === "tollbridge");
const target = metadata.target_directory;

/**
 * Installs from a folder whose crates lie as in the checkout, and name their libraries as it does. Cargo then reuses the
 * checkout's build, but only if the folder has the same settings, and every file that the compiler read for that build.
 */
async function install(folder) {
  const root = scratch();
  await cargo("build", "--offline", "--locked");
  // Cargo goes by file times.
  await output(folder, "find", ".", "-type", "f", "-exec", "touch", "--date", "2000-01-01", "{}", "+");
  await cargo("install", "--debug", "--offline", "--locked", "--root", root, "--target-dir", target, "--path", folder);
  return join(root, "bin/tollbridge");
}

async function worksAlone(t, binary) {
  const start = (t, ...args) => new Program(t, "env", ["--chdir", scratch(), binary, ...args], { RUST_LOG: "info" });

  await t.test("the demo serves its page, tollbridge.js and the inspector", async (t) => {
    const [, page] = await start(t, "demo").prints(/Play at (\S+)\n/);
    for (const [url, words] of [
      [page, /<canvas/],
      [new URL("tollbridge.js", page), /WebSocket/],
      [`http://${ADMIN}/`, /token-dialog/],
      [`http://${ADMIN}/assets/main.js`, /takeToken/],
    ]) {
      assert.match(await (await fetch(url)).text(), words);
    }
  });

  await t.test("a built-in script filters", async (t) => {
    const received = await udpServer(t, 7777);
    const filter = ["--script", "builtin:max_size", "--with", "max=5"];
    await start(t, "relay", "ws://:8348", "udp://127.0.0.1:7777", ...filter).prints(READY);
    const player = await connect(t, "ws://127.0.0.1:8348/");
    player.send(Buffer.from("far too long"));
    assert.equal(await ask(player, "short"), "short");
    assert.deepEqual(received.map(String), ["short"]);
    assert.equal(await metric("dropped_packets_total"), 1);
    // The proxy would wait for this player before it stops.
    player.close();
  });
}

test("the package has the licences, and no docs, tests or pictures", async () => {
  const files = (await cargo(...PACKAGE, "--package", "tollbridge", "--list")).split("\n");
  for (const file of ["LICENSE-APACHE", "LICENSE-MIT", "Cargo.lock"]) assert.ok(files.includes(file), file);
  const spare = /^(docs|fuzz|interop|benches)\/|(^|\/)tests\/|_test\.lua$|\.png$|node_modules/;
  assert.deepEqual(files.filter((file) => spare.test(file)), []);
});

test("it installs from the package", async (t) => {
  await cargo(...PACKAGE);
  const folder = scratch();
  const place = (name) => join(folder, name.replace(/^tollbridge$/, "").replace("tollbridge-", "crates/"));
  for (const name of ["tollbridge", ...CRATES]) {
    mkdirSync(place(name), { recursive: true });
    await output(place(name), "tar", "--extract", "--strip-components", "1", "--file", `${target}/package/${name}-${version}.crate`);
  }
  // The unpacked crates stand in for the registry's copies, in the manifest and then in the lock file.
  const manifest = join(folder, "Cargo.toml");
  appendFileSync(manifest, '[workspace]\nmembers = ["crates/*"]\n');
  for (const name of CRATES) appendFileSync(manifest, `[patch.crates-io.${name}]\npath = "${place(name)}"\n`);
  await cargo("update", "--offline", "--workspace", "--manifest-path", manifest);
  await worksAlone(t, await install(folder));
});

test("cargo finds it at a git URL, and it installs from that commit's files", async (t) => {
  // The files as they are now. The URL stays the same, so that cargo keeps one clone of it.
  const copy = join(target, "interop/repository");
  rmSync(copy, { recursive: true, force: true });
  mkdirSync(copy, { recursive: true });
  for (const file of (await output(CHECKOUT, "git", "ls-files")).split("\n")) {
    if (existsSync(inRepository(file))) cpSync(inRepository(file), join(copy, file));
  }
  const git = (...args) => output(copy, "git", "-c", "user.name=Test", "-c", "user.email=test@localhost", ...args);
  await git("init");
  await git("add", "--all");
  await git("commit", "--no-gpg-sign", "--message", "Copy the checkout");

  // Offline, cargo does not clone even a local URL, and online it asks the registry. A search in vain only clones.
  const fromUrl = ["install", "--git", `file://${copy}`];
  await assert.rejects(cargo(...fromUrl, "nothing"), /could not find `nothing`/);
  // Cargo finds the package there, and resolves its lock file. It would then compile the commit's files anew.
  await assert.rejects(cargo(...fromUrl, "--offline", "--locked", "tollbridge", "--bin", "nothing"), /no bin target named `nothing`[^]*tollbridge/);
  await worksAlone(t, await install(copy));
});

test("the release archive has the binary, licences, completions and man page", async () => {
  const folder = scratch();
  await run(inRepository(".ci/pack"), [process.env.TOLLBRIDGE, join(folder, "release")]);
  await output(folder, "tar", "--extract", "--strip-components", "1", "--file", "release.tar.gz");
  assert.equal(await output(folder, "bin/tollbridge", "--version"), `tollbridge ${version}`);
  for (const [file, words] of [
    ["doc/tollbridge/LICENSE-MIT", /Permission is hereby granted/],
    ["man/man1/tollbridge.1", /^\.TH tollbridge 1/im],
    ["bash-completion/completions/tollbridge", /healthcheck/],
    ["fish/vendor_completions.d/tollbridge.fish", /healthcheck/],
    ["zsh/site-functions/_tollbridge", /healthcheck/],
  ]) {
    assert.match(readFileSync(join(folder, "share", file), "utf8"), words);
  }
});
