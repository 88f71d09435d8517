// The example schemas read real sessions of Minetest and OpenTTD, and their chat filters work live.

import assert from "node:assert/strict";
import { appendFileSync, cpSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { before, test } from "node:test";

import { clientSettings, serverSettings } from "../support/minetest.js";
import { inRepository, Program, run, scratch, until } from "../support/programs.js";
import { metric, startCommand } from "../support/proxy.js";

/** It is outside the default `clients.shared`, so the limits on a real player apply to it. */
const PUBLIC = "198.51.100.1";

const MINETEST_SERVER = serverSettings({ port: 30001, mg_name: "flat", fixed_map_seed: 1 });
const MINETEST_CLIENT = clientSettings({ screen_w: 320, screen_h: 240, fps_max: 20, fps_max_unfocused: 20, viewing_range: 30 });

/** The two lines with padding are long enough to be sent in pieces. */
const MINETEST_PLAYER = `local padding = (" x"):rep(200)
minetest.register_on_receiving_chat_message(function(text)
  if text:find("joined the game") then
    for _, line in ipairs { "Darn, a café 🙂", "long darn" .. padding, "long clean" .. padding, "last" } do
      minetest.send_chat_message(line)
    end
  end
  if text:find("> last") then minetest.run_server_chatcommand("me", "says heck") end
  if text:find("go home") then minetest.disconnect() end
end)`;

/** Sends the player home once she has walked, and has blocks of the map around her. */
const MINETEST_WORLD = `local start
minetest.register_on_chatcommand(function(_, command, text) minetest.log("action", "ran /" .. command .. " " .. text) end)
minetest.register_globalstep(function()
  local player = minetest.get_player_by_name("Alice")
  if not player then return end
  start = start or player:get_pos()
  local moved = player:get_pos() - start
  if math.hypot(moved.x, moved.z) > 16 then minetest.chat_send_all("go home") start = player:get_pos() end
end)`;

const openttdSettings = (name) => `[network]
server_game_type = local
client_name = ${name}
server_name = Test
[gui]
refresh_rate = 15
autosave = off
[game_creation]
map_x = 8
map_y = 8
generation_seed = 1`;

function write(path, content) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
  return path;
}

/** Runs a copy of the game's example, whose route also writes a capture. */
async function startExample(t, game) {
  const folder = scratch();
  cpSync(inRepository("config"), folder, { recursive: true });
  const config = join(folder, `${game}-chat.yaml`);
  appendFileSync(config, "    capture: {dir: captures}\ndrain: 0s\n");
  const proxy = await startCommand(t, ["run", config]);

  /** Stops the proxy, and gives the packets as the schema alone reads them. */
  async function finish() {
    await proxy.stop();
    assert.doesNotMatch(proxy.output, /ERROR|malformed/);
    const args = ["inspect", join(folder, "captures"), "--decoder", join(folder, `schemas/${game}.yaml`), "--json"];
    const { stdout } = await run(process.env.TOLLBRIDGE, args, { maxBuffer: 1 << 28 });
    return stdout.trimEnd().split("\n").map((line) => JSON.parse(line));
  }
  return { proxy, finish };
}

/** Gives the environment of a client that has a screen and a home of its own. */
async function startDesktop(t, size) {
  const [, display] = await new Program(t, "Xvfb", ["-displayfd", "1", "-noreset", "-screen", "0", `${size}x24`]).prints(/^(\d+)$/m);
  return { HOME: scratch(), DISPLAY: `:${display}` };
}

/** Uses the keyboard in the game's window. There is no window manager to give it the focus. */
function keyboard(desktop, title, ...actions) {
  const focus = ["search", "--sync", "--onlyvisible", "--name", title, "windowfocus", "--sync"];
  const options = { env: { ...process.env, ...desktop }, timeout: 60_000 };
  return run("xdotool", focus, options).then(() => run("xdotool", actions, options));
}

const messagesOf = (packets) => packets.flatMap((packet) => packet.decoded?.messages ?? []);

function expectShares(t, packets, messages, catchAlls) {
  const decoded = packets.filter((packet) => packet.decoded && !packet.error);
  const named = messages.filter(({ name }) => !catchAlls.includes(name));
  const kinds = new Set(named.map(({ name }) => name)).size;
  t.diagnostic(`${decoded.length} of ${packets.length} packets decode`);
  t.diagnostic(`${named.length} of ${messages.length} messages have a name of their own, in ${kinds} kinds`);
  assert.deepEqual(packets.filter((packet) => packet.error).slice(0, 3), []);
  assert.ok(decoded.length > 0.99 * packets.length);
  assert.ok(named.length > 0.99 * messages.length);
}

/** Why packets were dropped, apart from those that were on their way when the session ended. */
function reasonsOf(packets) {
  const dropped = packets.filter(({ verdict, reason }) => verdict !== "pass" && reason !== "session_closed");
  return [...new Set(dropped.map(({ reason }) => reason))];
}

before(() => run("ip", ["address", "add", `${PUBLIC}/32`, "dev", "lo"]));

test("Minetest", async (t) => {
  const { finish } = await startExample(t, "minetest");
  const world = scratch();
  write(join(world, "world.mt"), "gameid = minetest\n");
  write(join(world, "worldmods/walk/init.lua"), MINETEST_WORLD);
  const serve = ["--world", world, "--config", write(join(world, "minetest.conf"), MINETEST_SERVER)];
  const server = new Program(t, "minetestserver", serve, { HOME: scratch() });
  const desktop = await startDesktop(t, "320x240");
  write(join(desktop.HOME, ".minetest/clientmods/mods.conf"), "load_mod_player = true\n");
  write(join(desktop.HOME, ".minetest/clientmods/player/mod.conf"), "name = player\n");
  write(join(desktop.HOME, ".minetest/clientmods/player/init.lua"), MINETEST_PLAYER);
  const settings = write(join(desktop.HOME, "minetest.conf"), MINETEST_CLIENT);
  await server.prints(/Server for gameid=.* listening/);
  const connect = ["--go", "--address", PUBLIC, "--port", "30000", "--name", "Alice", "--config", settings];
  const client = new Program(t, "minetest", connect, desktop);

  await server.prints(/ran \/me says \*{4}$/m);
  // Chat is delivered in order, so the lines that follow the discarded one show that it held nothing up.
  const heard = [...server.output.matchAll(/CHAT: <Alice> (.*)/g)].map(([, text]) => text.replace(/ x.*/, ""));
  assert.deepEqual(heard, ["****, a café 🙂", "long clean", "last"]);

  await keyboard(desktop, "Minetest", "keydown", "w", "keydown", "space");
  await server.prints(/Alice leaves game/);
  await client.stop("SIGKILL");

  const packets = await finish();
  assert.deepEqual(reasonsOf(packets), ["long_chat"]);
  // Most messages are of the layer that carries the game's commands, and would flatter the share.
  const layer = ["Reliable", "Whole", "Piece", "Control", "Ack", "Ping", "SetPeerId", "Disconnect"];
  const commands = messagesOf(packets).filter(({ name }) => !layer.includes(name));
  expectShares(t, packets, commands, ["ClientCommand", "ServerCommand"]);

  const all = (name) => commands.filter((it) => it.name === name).map((it) => it.fields);
  assert.equal(all("Init")[0].name, "Alice");
  assert.ok(all("ShowChat").some(({ text }) => text === `<Alice> long clean${" x".repeat(200)}`));
  const [from, to] = [all("PlayerPos")[0].position, all("PlayerPos").at(-1).position];
  assert.ok(Math.hypot(to.x - from.x, to.z - from.z) > 15_000);
  for (const joined of ["Media", "NodeDefinitions", "BlockData"]) assert.ok(all(joined).length > 0, joined);
});

test("OpenTTD", async (t) => {
  const { proxy, finish } = await startExample(t, "openttd");
  const settings = (name) => ["-c", write(join(scratch(), "openttd.cfg"), openttdSettings(name)), "-x"];
  // OpenTTD buffers its log unless that goes to a terminal.
  const serve = ["-oL", "openttd", "-D", "127.0.0.1:3980", ...settings("Host")];
  const server = new Program(t, "stdbuf", serve, { HOME: scratch() });
  const desktop = await startDesktop(t, "640x480");
  await server.prints(/Map generated, starting game/);
  const connect = ["-n", `${PUBLIC}:3979#254`, "-d", "net=6", "-v", "sdl", "-s", "null", "-m", "null", "-r", "640x480"];
  // A race between OpenTTD's threads sometimes leaves it waiting for an address that it has resolved.
  let client, stuckAt = 0;
  await until("a connection", async () => {
    if (/session opened/.test(proxy.output)) return true;
    if (Date.now() < stuckAt) return false;
    await client?.stop("SIGKILL");
    client = new Program(t, "openttd", [...connect, ...settings("Alice")], desktop);
    await client.prints(/resolved in/);
    stuckAt = Date.now() + 5000;
  });
  await server.prints(/Alice has started a new company/);

  // The chat box misses what is typed before its first frame, so a line may lose its start.
  await until("the masked line in the server's log", async () => {
    await keyboard(desktop, "OpenTTD", "type", "--delay", "50", "\rOh no, my Darn train is late\r");
    return /\[All\] Alice: .*my \*{4} train is late/.test(server.output);
  });
  assert.doesNotMatch(server.output, /darn/i);
  await until("a few game days", async () => (await metric("messages_total", { message: "Frame" })) > 200);
  await client.stop("SIGKILL");

  const packets = await finish();
  assert.deepEqual(reasonsOf(packets), []);
  const messages = messagesOf(packets);
  expectShares(t, packets, messages, ["Unlisted"]);

  const all = (name) => messages.filter((it) => it.name === name).map((it) => it.fields);
  assert.equal(all("Join")[0].name, "Alice");
  assert.ok(all("ShowChat").some(({ text }) => text.endsWith("my **** train is late")));
  assert.equal(all("RunCommand")[0].command.number, all("Command")[0].command.number);
  assert.ok(all("MapData").length > 0);
});
