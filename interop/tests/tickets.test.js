import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { ask, connect, udpServer } from "../support/peers.js";
import { run, scratch } from "../support/programs.js";
import { startProxy } from "../support/proxy.js";

const SERVER = "udp://127.0.0.1:7777";

/** Evaluates an expression of `a`, the arguments, in Debian's Python. */
async function pyjwt(expression, ...args) {
  const program = `import json, sys, jwt; a = json.loads(sys.argv[1]); print(json.dumps(${expression}))`;
  return JSON.parse((await run("/usr/bin/python3", ["-c", program, JSON.stringify(args)])).stdout);
}

const makeKeys = {
  HS256(file) {
    const secret = randomUUID();
    writeFileSync(file, `${secret}\n`);
    return { signing: secret, verifying: secret, tickets: { secret }, flag: "--secret-file" };
  },
  async EdDSA(file) {
    await run("openssl", ["genpkey", "-algorithm", "ed25519", "-out", file]);
    await run("openssl", ["pkey", "-in", file, "-pubout", "-out", `${file}.pub`]);
    const [signing, verifying] = [file, `${file}.pub`].map((path) => readFileSync(path, "utf8"));
    return { signing, verifying, tickets: { public_key: `${file}.pub` }, flag: "--private-key" };
  },
};

for (const [algorithm, make] of Object.entries(makeKeys)) {
  test(`PyJWT's ${algorithm} tickets get in, once, and with the right key alone`, async (t) => {
    const [keys, strangers] = await Promise.all([0, 1].map(() => make(join(scratch(), "key"))));
    await udpServer(t, 7777);
    await startProxy(t, { game: { listen: "ws://127.0.0.1:8348", upstream: "ticket", tickets: keys.tickets } });
    const claims = { exp: Math.floor(Date.now() / 1000) + 600, dst: SERVER, jti: "one", aud: ["game"] };
    const url = async (key, name) =>
      `ws://127.0.0.1:8348/?ticket=${await pyjwt("jwt.encode(a[0], a[1], algorithm=a[2])", claims, key, name)}`;

    await assert.rejects(connect(t, await url(strangers.signing, algorithm)), /403/);
    await assert.rejects(connect(t, await url(null, "none")), /403/);
    const good = await url(keys.signing, algorithm);
    assert.equal(await ask(await connect(t, good), "hello"), "hello");
    await assert.rejects(connect(t, good), /403/);
  });

  test(`PyJWT verifies our ${algorithm} tickets`, async () => {
    const file = join(scratch(), "key");
    const keys = await make(file);
    const options = [keys.flag, file, "--dst", SERVER, "--route", "game", "--single-use", "--claim", "sub=Ada", "--ttl", "2h"];
    const ticket = (await run(process.env.TOLLBRIDGE, ["ticket", ...options])).stdout.trim();
    const verify = 'jwt.decode(a[0], a[1], [a[2]], audience="game", options={"require": ["exp", "jti"]})';
    const claims = await pyjwt(verify, ticket, keys.verifying, algorithm);
    assert.deepEqual([claims.dst, claims.sub], [SERVER, "Ada"]);
    assert.ok(Math.abs(claims.exp - Date.now() / 1000 - 7200) < 600, `${claims.exp}`);
  });
}
