// The Minetest example moderates real clients on the real server, through crashes of the proxy.

import assert from "node:assert/strict";
import { once } from "node:events";
import { appendFileSync, cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { json } from "node:stream/consumers";
import { test } from "node:test";

import { clientSettings, serverSettings } from "../support/minetest.js";
import { inRepository, Program, run, scratch, until } from "../support/programs.js";
import { metric, sessions, startCommand } from "../support/proxy.js";

/** They are outside the default `clients.shared`, and each is the source of what is sent to it. */
const [HOME, ELSEWHERE] = ["198.51.100.1", "198.51.100.2"];
const WEBHOOK_PORT = 8080;
/** A record in the store's file: the end of the key, the expiry, and the integer 2. */
const TWO_STRIKES = /spammer[^]{8}i\0{7}\cB/;

const SERVER_SETTINGS = serverSettings({ port: 30001, mg_name: "singlenode", chat_message_limit_per_10sec: 1000 });
const CLIENT_SETTINGS = clientSettings();

/** Logs whether a departure was announced, or was noticed only by the time-out. */
const SERVER_MOD = `minetest.register_on_leaveplayer(function(player, timed_out)
  minetest.log("action", player:get_player_name() .. (timed_out and " timed out" or " said goodbye"))
end)`;

/** Logs the chat that the client shows. */
const LISTEN = `minetest.register_on_receiving_chat_message(function(text) minetest.log("action", "shown: " .. text) end)`;

/** Sends a burst on joining, apologises for a warning, and then does it again. The last of a burst is long enough to be split. */
const SPAM = `${LISTEN}
local function burst()
  for count = 1, 5 do minetest.send_chat_message("spam " .. count .. (" x"):rep(count == 5 and 200 or 0)) end
end
minetest.register_on_receiving_chat_message(function(text)
  if text:find("joined the game") then burst() end
  if text:find("Warning") then minetest.after(2.5, minetest.send_chat_message, "sorry") end
  if text:find("sorry") then minetest.after(1, burst) end
end)`;

/** Quits on joining. A signal would not do, since the client sometimes fails to exit on one. */
const QUIT = `minetest.register_on_receiving_chat_message(function(text)
  if text:find("joined the game") then minetest.disconnect() end
end)`;

function write(path, content) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
  return path;
}

/** A copy of the example with two workers, one public slot, fewer strikes and a webhook. */
function copyExample() {
  const folder = scratch();
  cpSync(inRepository("examples/minetest"), folder, { recursive: true, filter: (path) => !path.endsWith("/state") });
  const origin = `http://127.0.0.1:${WEBHOOK_PORT}`;
  let config = readFileSync(join(folder, "tollbridge.yaml"), "utf8");
  for (const [before, after] of [
    ["routes:", `workers: 2\ndrain: 0s\nhttp: {allow: ["${origin}"]}\nroutes:`],
    ["slots: 10", "slots: 1"],
    ["kick_at: 3, ban_at: 5", "kick_at: 2, ban_at: 3"],
    ["scripts:", `scripts:\n      - {file: "builtin:webhook", with: {url: "${origin}/", events: [kick]}}`],
  ]) {
    assert.ok(config.includes(before), before);
    config = config.replace(before, after);
  }
  write(join(folder, "tollbridge.yaml"), config);
  return folder;
}

/** A game with no content, so that a client has next to nothing to load or draw. */
async function startServer(t) {
  const world = scratch();
  write(join(world, "world.mt"), "gameid = empty\n");
  write(join(world, "game/game.conf"), "title = Empty\n");
  write(join(world, "game/mods/departures/init.lua"), SERVER_MOD);
  const settings = write(join(world, "minetest.conf"), SERVER_SETTINGS);
  const server = new Program(t, "minetestserver", ["--world", world, "--config", settings], { HOME: scratch() });
  await server.prints(/Server for gameid=.* listening/);
  return server;
}

const tollbridge = async (...args) => (await run(process.env.TOLLBRIDGE, args)).stdout;

/** The pattern, `count` times over. */
const times = (count, pattern) => new RegExp(`(${pattern}[^]*?){${count}}`);

test("the Minetest example", async (t) => {
  for (const address of [HOME, ELSEWHERE]) await run("ip", ["address", "add", `${address}/32`, "dev", "lo"]);
  const posts = [];
  const webhook = createServer(async (request, response) => {
    posts.push((await json(request)).text);
    response.end();
  });
  await once(webhook.listen(WEBHOOK_PORT, "127.0.0.1"), "listening");
  t.after(() => webhook.close());

  const folder = copyExample();
  const startProxy = () => startCommand(t, ["run", join(folder, "tollbridge.yaml")]);
  let proxy = await startProxy();
  const server = await startServer(t);
  const [, display] = await new Program(t, "Xvfb", ["-displayfd", "1", "-noreset", "-screen", "0", "160x120x24"]).prints(/^(\d+)$/m);

  function connect(name, address, mod = LISTEN) {
    const home = scratch();
    write(join(home, ".minetest/clientmods/mods.conf"), "load_mod_player = true\n");
    write(join(home, ".minetest/clientmods/player/mod.conf"), "name = player\n");
    write(join(home, ".minetest/clientmods/player/init.lua"), mod);
    const settings = write(join(home, "minetest.conf"), CLIENT_SETTINGS);
    const args = ["--go", "--address", address, "--port", "30000", "--name", name, "--config", settings];
    return new Program(t, "minetest", args, { HOME: home, DISPLAY: `:${display}` });
  }

  async function isTold(client, text) {
    await client.prints(new RegExp(`Access denied. Reason: ${text}`));
    await client.stop("SIGKILL");
  }

  const hasJoined = (name, count = 1) => server.prints(times(count, `${name} \\S+ joins game`));
  const hasLeft = (name, count = 1) => server.prints(times(count, `${name} said goodbye`));

  /** The store is saved five times a second, so this first waits for the record that is to survive. */
  async function crash(record) {
    await until(`${record} in the store`, () => record.test(readFileSync(join(folder, "state/store.log"), "latin1")));
    assert.doesNotMatch(proxy.output, /ERROR|reloaded/);
    await proxy.stop("SIGKILL");
    proxy = await startProxy();
  }

  await t.test("a spammer is warned and kicked, and the connection never stalls", async () => {
    const spammer = connect("Spammer", HOME, SPAM);
    await spammer.prints(/shown: .*Warning 1: You are sending messages too fast/);
    await isTold(spammer, "You were kicked for ignoring warnings");
    await hasLeft("Spammer");
    // Chat is delivered in order, so the apology shows that the refused message held nothing up.
    const heard = [...server.output.matchAll(/CHAT: <Spammer> (spam \d|sorry)/g)].map(([, text]) => text);
    assert.deepEqual(heard.slice(0, 5), ["spam 1", "spam 2", "spam 3", "spam 4", "sorry"]);
    assert.ok((await metric("dropped_packets_total", { reason: "chat_flood" })) >= 1);
    assert.equal(await metric("dropped_packets_total", { reason: "malformed" }), 0, proxy.output);
    await until("the webhook", () => posts.includes("Spammer was kicked: too_many_strikes"));
  });

  await t.test("strikes hold across a crash, and the next one bans", async () => {
    await crash(TWO_STRIKES);
    await isTold(connect("Spammer", HOME, SPAM), "You are banned for ignoring warnings");
    await hasLeft("Spammer", 2);
  });

  await t.test("the ban holds across a crash, for the address and for the name", async () => {
    await crash(/struck_out/);
    const [renamed, moved] = [connect("Renamed", HOME), connect("Spammer", ELSEWHERE)];
    await isTold(moved, "You are banned from this server");
    await until("a refusal", () => metric("sessions_refused_total", { reason: "banned" }));
    await renamed.stop("SIGKILL");
    assert.doesNotMatch(server.output, /Renamed/);
  });

  let pardoned, alice;
  await t.test("a pardon by name lets the player in", async () => {
    assert.match(await tollbridge("call", "minetest", "pardon", "spammer"), /pardoned spammer/);
    pardoned = connect("Spammer", HOME);
    await hasJoined("Spammer", 3);
  });

  await t.test("a player gets into the full server once she is listed", async () => {
    await isTold(connect("Alice", ELSEWHERE), "The server is full");
    appendFileSync(join(folder, "vips.txt"), "Alice\n");
    appendFileSync(join(folder, "staff.txt"), "Alice\n");
    await until("the lists", async () => (await metric("list_entries")) === 2);
    alice = connect("Alice", ELSEWHERE);
    await hasJoined("Alice");
  });

  await t.test("maintenance kicks all but the staff, and holds across a crash", async () => {
    assert.match(await tollbridge("call", "minetest", "maintenance", "on"), /maintenance is on/);
    await isTold(pardoned, "The server is closed for maintenance");
    await hasLeft("Spammer", 3);
    await alice.prints(/shown: .*Spammer.* left the game/);
    await crash(/maintenance:minetest/);
    await isTold(connect("Bob", HOME), "The server is closed for maintenance");
    await isTold(alice, "The connection was lost");
  });

  await t.test("after maintenance the slot is free, and a player who quits frees it again", async () => {
    assert.match(await tollbridge("call", "minetest", "maintenance", "off"), /maintenance is off/);
    connect("Bob", HOME, QUIT);
    await hasLeft("Bob");
    await proxy.prints(/reason="client_closed" tags="name=Bob/);
    await until("the slot to be free", async () => (await sessions()).every((session) => !session.tags.slot));
    assert.doesNotMatch(proxy.output, /ERROR/);
  });
});
