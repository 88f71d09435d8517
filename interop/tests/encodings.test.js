import assert from "node:assert/strict";
import { test } from "node:test";

import { fixture, run, scratch } from "../support/programs.js";
import { startProxy } from "../support/proxy.js";

const file = (name) => fixture(`encodings/${name}`);
const VALUE = { text: "darn é😀 ".repeat(20), n: [-1, 70_000, 2 ** 40, 0.1, 1.5], inner: { yes: true } };
const CHAT = { text: VALUE.text, score: "-5000000000", id: 7, team: "BLUE", levels: [1, -2], flags: { home: { x: 1.5, y: 0.1 } }, everyone: false };

test("what other libraries encode decodes to the same values, and they read what a script has changed", async (t) => {
  const generated = scratch();
  await run("protoc", [`--proto_path=${file("")}`, `--python_out=${generated}`, "game.proto"]);
  const route = { listen: "udp://127.0.0.1:7778", upstream: "udp://127.0.0.1:7777", decoder: file("schema.yaml"), scripts: [file("censor.lua")] };
  const proxy = await startProxy(t, { game: route });
  const values = [VALUE, CHAT].map((it) => JSON.stringify(it));
  const { stdout } = await run("/usr/bin/python3", [file("peer.py"), ...values], { env: { PYTHONPATH: generated } });

  const text = VALUE.text.replaceAll("darn", "[removed]");
  const received = stdout.trim().split("\n").map((line) => JSON.parse(line));
  assert.deepEqual(received, [{ ...CHAT, text }, ...Array(8).fill({ ...VALUE, text })]);

  await proxy.prints(/Zstd has/);
  const decoded = [...proxy.output.matchAll(/ has ([0-9a-f]+)/g)].map(([, hex]) => JSON.parse(Buffer.from(hex, "hex")));
  const chat = { ...CHAT, score: -5e9, flags: [{ key: "home", value: CHAT.flags.home }] };
  assert.deepEqual(decoded, [chat, ...Array(8).fill(VALUE)]);
});
