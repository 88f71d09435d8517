import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import Ajv from "ajv";
import { load } from "js-yaml";

import { inRepository } from "../support/programs.js";

const read = (path) => readFileSync(inRepository(path), "utf8");
const filesIn = (folder, ending) =>
  readdirSync(inRepository(folder), { recursive: true }).filter((name) => name.endsWith(ending)).map((name) => `${folder}/${name}`);
const fits = new Ajv({ strictKeywords: true }).compile(JSON.parse(read("config/tollbridge.schema.json")));

test("the examples and the manual's configs fit the JSON Schema", () => {
  const blocks = filesIn("docs", ".md").flatMap((page) => [...read(page).matchAll(/^```yaml\n(.*?)^```/gms)].map(([, text]) => text));
  const configs = [...filesIn("config", ".yaml").map(read), ...blocks].filter((text) => /^routes:/m.test(text));
  assert.ok(configs.length > 10);
  for (const text of configs) assert.ok(fits(load(text)), `${text}\n${JSON.stringify(fits.errors, null, 2)}`);
});

test("mistakes do not", () => {
  const route = (more) => ({ routes: { a: { listen: "ws://:1", upstream: "udp://game:7", ...more } } });
  assert.ok(fits(route({ limits: { idle: "${IDLE}", queue: "off" } })));
  for (const wrong of [{ upstream: undefined }, { limit: {} }, { limits: { idle: 30 } }, { decoder: "quake" }, { impair: { client: { loss: 0.1 } } }]) {
    assert.ok(!fits(route(wrong)), JSON.stringify(wrong));
  }
});
