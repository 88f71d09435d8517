import assert from "node:assert/strict";
import { test } from "node:test";

import { fixture, Program, scratch, until } from "../support/programs.js";
import { metric, startProxy } from "../support/proxy.js";

/** Starts one of the game's programs with console variables, then console commands. */
function startGame(t, program, variables, commands) {
  const settings = Object.entries({ net_enabled: 1, net_ip: "127.0.0.1", ...variables });
  const args = [...settings.flatMap(([name, value]) => ["+set", name, String(value)]), ...commands];
  return new Program(t, program, args, { HOME: scratch(), SDL_VIDEODRIVER: "offscreen", SDL_AUDIODRIVER: "dummy" });
}

test("OpenArena enters a game through udp -> ws -> udp, past a Lua filter", async (t) => {
  const proxy = await startProxy(t, {
    near: {
      listen: "udp://127.0.0.1:27961",
      upstream: "ws://127.0.0.1:8348",
      decoder: "auto",
      malformed: "drop",
      scripts: ["builtin:drop_duplicates", "builtin:rate_limit"],
    },
    far: { listen: "ws://127.0.0.1:8348", upstream: "udp://127.0.0.1:27960", scripts: [fixture("quake3.lua")] },
  });
  const unlisted = { dedicated: 1, sv_master1: '""', sv_master2: '""' };
  const server = startGame(t, "openarena-server", { ...unlisted, net_port: 27960 }, ["+map", "oa_dm1"]);
  await server.prints(/InitGame:/);

  const small = { r_mode: -1, r_customwidth: 320, r_customheight: 240, r_fullscreen: 0, com_maxfps: 20 };
  const player = { name: "Tester", net_port: 27970, cl_renderer: "opengl1", cl_motd: 0, s_initsound: 0 };
  const client = startGame(t, "openarena", { ...small, ...player }, ["+connect", "127.0.0.1:27961"]);
  await client.prints(/Tester.* entered the game/);
  await server.prints(/ClientBegin: 0/);

  for (const step of ["getchallenge", "connect", "gameplay"]) {
    await proxy.prints(new RegExp(`client sent ${step}\\b`));
  }
  for (const step of ["challengeResponse", "connectResponse", "gameplay"]) {
    await proxy.prints(new RegExp(`server sent ${step}\\b`));
  }
  for (const route of ["near", "far"]) {
    for (const from of ["client", "server"]) {
      const forwarded = () => metric("packets_total", { route, from });
      const before = await forwarded();
      await until(`play to go on from the ${from} on ${route}`, async () => (await forwarded()) >= before + 20);
    }
    assert.equal(await metric("sessions_total", { route }), 1);
    assert.equal(await metric("sessions_active", { route }), 1);
  }
  assert.equal(await metric("messages_total", { protocol: "quake3", message: "connectResponse" }), 1);
  assert.equal(await metric("link_lost_packets_total"), 0);
  assert.equal(await metric("dropped_packets_total"), 0);
  assert.equal(await metric("script_errors_total"), 0);
});
