import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";

import {
  api, becomes, blockDirectPaths, echoGame, fails, figure, GAME, GAME_PORT, games, insist, JOIN, outcome, player, ROUTE, routeToHost,
  startRendezvous, TOKEN,
} from "../support/hosting.js";
import { ask, tcpServer, udpServer } from "../support/peers.js";
import { Program, until } from "../support/programs.js";

const names = async () => (await games()).map(({ name }) => name);
const punches = () => Promise.all(["direct", "relayed"].map((result) => figure(`punches_total{result="${result}"}`)));
const registersAgain = (host) => host.prints(/^hosting [^]*^hosting /m);

test("host and join print the guide's lines, and end cleanly", async (t) => {
  await echoGame(t, "udp");
  const rendezvous = await startRendezvous(t);
  await rendezvous.proxy.prints(/rendezvous is open.*address="?127\.0\.0\.1:3478/);
  const host = await rendezvous.host(GAME.udp, { token: null }, { TOLLBRIDGE_RENDEZVOUS_TOKEN: TOKEN });
  await host.prints(/^hosting party through 127\.0\.0\.1:3478$/m);
  const join = await rendezvous.join();
  await join.prints(/^joined party: connect the game to udp:\/\/127\.0\.0\.1:9000$/m);
  await join.prints(/^direct to 127\.0\.0\.1:\d+: ping \d+ ms, loss \d+\.\d%$/m);
  const counts = async () => [await figure("hosts_active"), await figure("joins_active"), ...(await punches())];
  await becomes(counts, [1, 1, 1, 0]);

  await join.stop("SIGINT");
  await becomes(counts, [1, 0, 1, 0]);
  await host.stop();
  await becomes(counts, [0, 0, 1, 0]);
  assert.deepEqual([await join.exited, await host.exited], [0, 0]);
  for (const { output } of [host, join, rendezvous.proxy]) assert.ok(!output.includes(TOKEN), output);
});

test("a game is private by default: a stranger cannot tell it from none, and the printed command joins it", async (t) => {
  await echoGame(t, "udp");
  const rendezvous = await startRendezvous(t, { limits: { joins: 1 } }, routeToHost());
  const guesses = [{}, { invite: "wrong" }, { invite: "0".repeat(32) }];
  const attempts = [rendezvous.listArgs(), ...guesses.map((guess) => rendezvous.joinArgs("tcp://127.0.0.1:0", guess))];
  const strangerSees = async () => (await Promise.all(attempts.map((args) => outcome(args)))).map(({ code, stdout, stderr }) => [code, stdout, stderr]);
  const withNoGame = await strangerSees();

  const host = await rendezvous.host(GAME.udp, { public: null });
  assert.deepEqual(await strangerSees(), withNoGame);
  assert.match(withNoGame[1][2], /no game has this name.*--invite.*--public/);
  assert.deepEqual(await names(), ["party"]);
  assert.equal(await ask(await player(t, ROUTE.ws), "by the route"), "by the route");

  const [, command, code] = await host.prints(/^players join with: tollbridge (.* --invite ([0-9a-f]{32}) .*)\n/m);
  const join = new Program(t, process.env.TOLLBRIDGE, command.replace(GAME.udp, JOIN.udp).split(" "));
  await join.prints(/^joined party/m);
  assert.equal(await ask(await player(t, JOIN.udp), "invited"), "invited");
  assert.deepEqual(await strangerSees(), withNoGame, "a full rendezvous shows that the game exists");
  for (const text of [join.output, rendezvous.proxy.output, JSON.stringify(await games())]) assert.ok(!text.includes(code), text);

  await host.stop();
  const next = await rendezvous.host(GAME.udp, { public: null });
  await next.prints(/--invite \w+ /);
  assert.ok(!next.output.includes(code));
  await fails(rendezvous.joinArgs("udp://127.0.0.1:0", { invite: code }), "the invite does not fit");
});

test("a chosen invite outlasts its host, and fits no other game", async (t) => {
  await echoGame(t, "udp");
  const invite = "the-code-of-this-party";
  const rendezvous = await startRendezvous(t);
  await fails(rendezvous.hostArgs(GAME.udp, { public: null, invite: "short" }), "at least 16 characters");
  assert.equal((await outcome(rendezvous.hostArgs(GAME.udp, { invite }))).code, 2);
  const host = await rendezvous.host(GAME.udp, { public: null, invite });
  await rendezvous.host(GAME.udp, { name: "other", public: null });
  await fails(rendezvous.joinArgs(JOIN.udp, { name: "other", invite }), "the invite does not fit");
  const socket = await player(t, (await rendezvous.join(JOIN.udp, {}, { TOLLBRIDGE_INVITE: invite })).url);
  assert.equal(await ask(socket, "hello"), "hello");

  await host.stop();
  const impostor = await rendezvous.host();
  await fails(rendezvous.joinArgs("udp://127.0.0.1:0", { invite }), "the invite does not fit");
  await impostor.stop();
  await rendezvous.host(GAME.udp, { public: null }, { TOLLBRIDGE_INVITE: invite });
  await insist(socket, "after a restart");
});

test("the list of games is the same as a table, as JSON and from the API", async (t) => {
  await echoGame(t, "udp");
  const rendezvous = await startRendezvous(t, {}, routeToHost());
  const json = async () => JSON.parse((await outcome([...rendezvous.listArgs(), "--json"])).stdout);
  assert.deepEqual(await json(), { games: [] });

  await rendezvous.host(GAME.udp, { tag: "map=dm1" });
  await rendezvous.host(GAME.tcp, { name: "Blocks_1.2-b" });
  const join = await rendezvous.join();
  await join.prints(/^direct to/m);
  for (const url of [ROUTE.udp, ROUTE.ws, join.url]) await ask(await player(t, url), "hello");
  const listed = [
    { name: "blocks_1.2-b", transport: "tcp", players: 0, tags: {} },
    { name: "party", transport: "udp", players: 3, tags: { map: "dm1" } },
  ];
  await becomes(games, listed);
  assert.deepEqual(await json(), { games: listed });
  const { stdout } = await outcome(rendezvous.listArgs());
  assert.match(stdout, /^NAME {10}TRANSPORT {2}PLAYERS {2}TAGS\nblocks_1.2-b {2}tcp {8}0[ -]*\nparty {9}udp {8}3 {8}map=dm1\n$/);
});

test("hostile tags stay text", async (t) => {
  const tags = { a: "\x1b[2J\x1b]0;title\x07\x9b31m", b: "x\r\nfake  udp  99", c: '"}]}<script>\\', d: "\u202eé=日本" };
  const rendezvous = await startRendezvous(t);
  await rendezvous.host(GAME.udp, { tag: Object.entries(tags).map((pair) => pair.join("=")) });
  assert.deepEqual((await games())[0].tags, tags);
  assert.match((await api("games")).headers.get("content-type"), /^application\/json/);
  assert.deepEqual(JSON.parse((await outcome([...rendezvous.listArgs(), "--json"])).stdout).games[0].tags, tags);
  const table = (await outcome(rendezvous.listArgs())).stdout;
  assert.equal(table.trimEnd().split("\n").length, 2, table);
  for (const text of [table, rendezvous.proxy.output]) assert.doesNotMatch(text.replaceAll("\n", ""), /[\p{Cc}\u202e]/u);
});

test("names and tags may reach their bounds, and not pass them", async (t) => {
  const rendezvous = await startRendezvous(t);
  const tags = (count) => Array.from({ length: count }, (_, number) => `${String(number).padEnd(64, "k")}=${"é".repeat(32)}`);
  await rendezvous.host(GAME.udp, { name: "n".repeat(64), tag: tags(16) });
  const [game] = JSON.parse((await outcome([...rendezvous.listArgs(), "--json"])).stdout).games;
  assert.deepEqual(Object.entries(game.tags).map((pair) => pair.join("=")).sort(), tags(16).sort());

  const mistakes = [
    [{ name: "n".repeat(65) }, /64/],
    [{ name: "" }, /name/],
    [{ name: "lan party" }, /letters/],
    [{ tag: tags(17) }, /16/],
    [{ tag: `map=${"é".repeat(32)}x` }, /64/],
    [{ tag: "the map=dm1" }, /letters/],
    [{ tag: "dm1" }, /=/],
    [{ token: null }, /token/],
    [{ fingerprint: "abc" }, /fingerprint/],
  ];
  for (const [options, cause] of mistakes) {
    const { code, stderr } = await outcome(rendezvous.hostArgs(GAME.udp, options));
    assert.ok(code === 1 || code === 2, stderr);
    assert.match(stderr, cause);
  }
  assert.match((await outcome(rendezvous.hostArgs("ws://127.0.0.1:7777"))).stderr, /udp.*tcp/i);
  assert.deepEqual(await names(), [game.name]);
});

test("join says so when --listen does not suit the game, or is busy", async (t) => {
  const rendezvous = await startRendezvous(t);
  await rendezvous.host(GAME.udp);
  await rendezvous.host(GAME.tcp, { name: "blocks" });
  await fails(rendezvous.joinArgs(JOIN.tcp), "udp://");
  await fails(rendezvous.joinArgs(JOIN.udp, { name: "blocks" }), "tcp://");
  await rendezvous.join();
  await fails(rendezvous.joinArgs(), "127.0.0.1:9000");
});

test("a live name cannot be taken in any letter case, and SIGTERM frees it at once", async (t) => {
  await udpServer(t, GAME_PORT, () => "first");
  await udpServer(t, GAME_PORT + 1, () => "second");
  const second = `udp://127.0.0.1:${GAME_PORT + 1}`;
  const rendezvous = await startRendezvous(t, {}, routeToHost());
  const host = await rendezvous.host();
  const sockets = [await player(t, ROUTE.ws), await player(t, (await rendezvous.join(JOIN.udp, { name: "pArTy" })).url)];
  for (const name of ["party", "PARTY", "Party"]) {
    await fails(rendezvous.hostArgs(second, { name }), "another host has this name; a dead one's is free within 15 s");
    for (const socket of [...sockets, await player(t, ROUTE.ws)]) assert.equal(await ask(socket, "who?"), "first");
  }
  assert.equal(await figure('refused_total{reason="name_taken"}'), 3);

  await host.stop();
  await rendezvous.host(second);
  assert.equal(await ask(await player(t, ROUTE.ws), "who?"), "second");
});

test("a killed host and a killed join leave, and a running join follows the next host", async (t) => {
  await echoGame(t, "udp");
  const rendezvous = await startRendezvous(t, {}, routeToHost());
  const [host, other] = [await rendezvous.host(), await rendezvous.host(GAME.udp, { name: "other" })];
  const doomed = await rendezvous.join("udp://127.0.0.1:9001", { name: "other" });
  const [joined, routed] = [await player(t, (await rendezvous.join()).url), await player(t, ROUTE.ws)];
  for (const socket of [joined, routed, await player(t, doomed.url)]) await ask(socket, "hello");

  await Promise.all([host.stop("SIGKILL"), doomed.stop("SIGKILL")]);
  const killed = Date.now();
  await becomes(names, ["other"]);
  t.diagnostic(`the host left the list after ${Date.now() - killed} ms`);
  await routed.closed;

  const next = await rendezvous.host();
  const started = Date.now();
  await insist(joined, "after a kill");
  t.diagnostic(`the join followed after ${Date.now() - started} ms`);
  await becomes(async () => [await figure("joins_active"), ...(await games()).map(({ players }) => players)], [1, 0, 1]);
  assert.equal(other.output.match(/^hosting /gm).length, 1, "a quiet host lost its place");

  await next.stop();
  await rendezvous.host();
  await insist(joined, "after a stop");
});

test("a transfer that the host's end cuts short is reset, and does not pass for a whole one", async (t) => {
  await tcpServer(t, GAME_PORT, (socket) => socket.write("the first half"));
  const rendezvous = await startRendezvous(t);
  const host = await rendezvous.host(GAME.tcp);
  const socket = await player(t, (await rendezvous.join(JOIN.tcp)).url);
  await once(socket, "data");
  await Promise.all([assert.rejects(once(socket, "end"), { code: "ECONNRESET" }), host.stop()]);
});

test("a TCP game notices no change of path, and the join is counted once", async (t) => {
  await echoGame(t, "tcp");
  const rendezvous = await startRendezvous(t);
  await rendezvous.host(GAME.tcp);
  const join = await rendezvous.join(JOIN.tcp);
  await join.prints(/^direct to/m);
  const socket = await player(t, join.url);
  assert.equal(await ask(socket, "direct"), "direct");

  const unblock = await blockDirectPaths(t);
  assert.equal(await ask(socket, "relayed"), "relayed");
  await join.prints(/^direct to[^]*^relayed through 127\.0\.0\.1:3478: ping \d+ ms, loss \d+\.\d%$/m);
  await unblock();
  await join.prints(/^direct to[^]*^relayed through[^]*^direct to/m);
  assert.equal(await ask(socket, "direct again"), "direct again");
  assert.deepEqual(await punches(), [1, 0]);
});

test("a direct game plays through a restart of the rendezvous, and sessions of routes end", async (t) => {
  await echoGame(t, "tcp");
  const rendezvous = await startRendezvous(t, {}, routeToHost());
  const host = await rendezvous.host(GAME.tcp);
  const join = await rendezvous.join(JOIN.tcp);
  await join.prints(/^direct to/m);
  const [joined, routed] = [await player(t, join.url), await player(t, ROUTE.ws)];
  for (const socket of [joined, routed]) await ask(socket, "hello");

  await rendezvous.proxy.stop();
  await routed.closed;
  assert.equal(await ask(joined, "without it"), "without it");
  assert.equal(await ask(await player(t, join.url), "a newcomer"), "a newcomer");
  await startRendezvous(t, {}, routeToHost());
  await registersAgain(host);
  await becomes(async () => [await figure("joins_active"), (await games())[0].players], [1, 2]);
  for (const socket of [joined, await player(t, ROUTE.ws)]) assert.equal(await ask(socket, "with it"), "with it");
});

test("a direct game stays with its host when another takes the name after a restart", async (t) => {
  await tcpServer(t, GAME_PORT, (socket) => socket.pipe(socket));
  await tcpServer(t, GAME_PORT + 1, (socket) => socket.on("data", () => socket.write("the other game")));
  const rendezvous = await startRendezvous(t);
  const host = await rendezvous.host(GAME.tcp);
  const join = await rendezvous.join(JOIN.tcp);
  await join.prints(/^direct to/m);
  const socket = await player(t, join.url);
  await ask(socket, "hello");

  host.signal("SIGSTOP");
  await rendezvous.proxy.stop();
  await (await startRendezvous(t)).host(`tcp://127.0.0.1:${GAME_PORT + 1}`);
  host.signal("SIGCONT");
  await host.prints(/another host has this name/);
  const refusals = () => figure('refused_total{reason="name_taken"}');
  await until("more attempts, in which the join makes its own", async () => (await refusals()) > 1);
  assert.equal(await ask(socket, "the same game"), "the same game");
});

test("a relayed game goes on after a restart, and join tells of its path every 10 s", async (t) => {
  await echoGame(t, "tcp");
  await blockDirectPaths(t);
  const rendezvous = await startRendezvous(t);
  await rendezvous.host(GAME.tcp);
  const join = await rendezvous.join(JOIN.tcp);
  const socket = await player(t, join.url);
  await ask(socket, "hello");
  await becomes(punches, [0, 1]);

  await rendezvous.proxy.stop();
  const answer = ask(socket, "stalled");
  await startRendezvous(t);
  assert.equal(await answer, "stalled");
  await until("a second line", () => join.output.match(/^relayed through/gm).length > 1);
  assert.doesNotMatch(join.output, /^direct to/m);
});
