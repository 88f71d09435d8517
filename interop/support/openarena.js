// OpenArena, with no screen and no master server.

import { Program, scratch, UNSEEN } from "./programs.js";

const here = (t) => ({ start: (...args) => new Program(t, ...args) });

/** Starts one of the game's programs with console variables, then console commands. */
function startGame(machine, program, variables, commands) {
  const settings = Object.entries({ net_enabled: 1, net_ip: "127.0.0.1", ...variables });
  const args = [...settings.flatMap(([name, value]) => ["+set", name, String(value)]), ...commands];
  return machine.start(program, args, { HOME: scratch(), ...UNSEEN });
}

/** Starts a server on port 27960, with a map and more console variables. */
export async function serve(t, { map = "oa_dm1", ...variables }, machine = here(t)) {
  const unlisted = { dedicated: 1, sv_master1: '""', sv_master2: '""' };
  const server = startGame(machine, "openarena-server", { ...unlisted, net_port: 27960, ...variables }, ["+map", map]);
  await server.prints(/InitGame:/);
  return server;
}

/** Starts a server on port 27960, and has a player enter its game through `port`. Each runs here unless given a machine. */
export async function play(t, port, machines = {}) {
  const server = await serve(t, {}, machines.server);
  const client = await join(t, port, machines.client);
  await server.prints(/ClientBegin: 0/);
  return { server, client };
}

/** Has a player named Tester ask to enter the game at `port` of the player's own `net_ip`. */
export function startClient(t, port, machine = here(t), variables = {}) {
  const small = { r_mode: -1, r_customwidth: 320, r_customheight: 240, r_fullscreen: 0, com_maxfps: 20 };
  const player = { name: "Tester", net_port: 27970, cl_renderer: "opengl1", cl_motd: 0, s_initsound: 0 };
  const server = `${variables.net_ip ?? "127.0.0.1"}:${port}`;
  return startGame(machine, "openarena", { ...small, ...player, ...variables }, ["+connect", server]);
}

/** Has that player enter the game. */
export async function join(t, port, machine = here(t)) {
  const client = startClient(t, port, machine);
  await client.prints(/Tester.* entered the game/);
  return client;
}
