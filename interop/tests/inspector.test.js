import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { openPage, startBrowser, startFirefox } from "../support/browser.js";
import { joinRoom } from "../support/member.js";
import { ask, connect, udpServer } from "../support/peers.js";
import { run, scratch, until } from "../support/programs.js";
import { ADMIN, startCommand, startProxy } from "../support/proxy.js";

const [HOME, GAME, PARTY] = [`http://${ADMIN}/`, "ws://127.0.0.1:8080", "ws://127.0.0.1:8081"];
const [TOKEN, PASSWORD] = ["c2VjcmV0+/token-of-the-admin==", "hunter2-hunter2"];
const PHONE = { width: 360, height: 640 };
const MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>";

const SCHEMA = `
protocol: chat
message: {id: u8}
messages:
  Say: {id: 1, fields: [{text: {type: string, length: u8}}]}
  Login: {id: 2, fields: [{password: {type: string, length: u8}}]}
  Account: {id: 3, fields: [{number: u64}]}
  Move: {id: 4, fields: [{speed: {type: u8, max: 9}}]}
`;
const SCRIPT = `
function on_connect(session) session:tag("name", session.query.name) end
function on_message(message, packet, session)
  if message.fields.text == "oops" then error("no " .. session.query.name) end
end
function on_command(name, ...)
  if name == "echo" then return { words = { ... } } end
  if name == "get" then return (math.type(store.get(...)) or type(store.get(...))) .. " " .. tostring(store.get(...)) end
  if name == "fill" then
    for n = 1, 60 do store.set(("n:%02d"):format(n), math.maxinteger) end
    return store.set(string.char(0, 255), string.char(97, 10, 98))
  end
end
`;
const text = (id, words) => Buffer.from([id, words.length, ...Buffer.from(words)]);
const api = async (path) => (await fetch(`${HOME}api/v1/${path}`, { headers: { Authorization: `Bearer ${TOKEN}` } })).json();
const cli = async (...args) => (await run(process.env.TOLLBRIDGE, args)).stdout;

function routes() {
  const folder = scratch();
  const [decoder, script] = [join(folder, "chat.yaml"), join(folder, "names.lua")];
  writeFileSync(decoder, SCHEMA);
  writeFileSync(script, SCRIPT);
  const capture = { dir: join(folder, "captures"), mode: "triggered" };
  const party = { listen: PARTY, upstream: "lan", scripts: [script], decoder };
  return { chat: { listen: GAME, upstream: "udp://127.0.0.1:27960", decoder, scripts: [script], capture }, party };
}

test("the inspector works in Chromium", async (t) => {
  process.env.TOLLBRIDGE_ADMIN_TOKEN = TOKEN;
  await udpServer(t, 27960);
  const [config, usual] = [join(scratch(), "config.json"), routes()];
  const configure = (more) => writeFileSync(config, JSON.stringify({ drain: "0s", admin: { listen: ADMIN }, routes: { ...usual, ...more } }));
  configure();
  const proxy = await startCommand(t, ["run", config]);
  const browser = await startBrowser(t);
  const { page, errors, urls } = await openPage(t, browser);
  page.setDefaultTimeout(30_000);
  const shows = (selector) => page.waitForSelector(selector);
  const press = (name) => page.getByRole("button", { name, exact: true }).click();
  const play = (name) => connect(t, `${GAME}/?${new URLSearchParams({ name, password: PASSWORD })}`);
  const [ada, bob, mallory] = [await play("Ada"), await play("Bob"), await play(`${MARKUP}\u202e\x1b[31m`)];

  async function find(search) {
    await page.goto(`${HOME}#/sessions?${new URLSearchParams({ search })}`);
    await page.click("#rows a");
    await shows("#session");
  }

  /** The proxy keeps packets only once the page has asked, so the first ones may not show. */
  async function openPacket(socket, bytes, words) {
    if ((await page.textContent("#pause")) === "Resume") await press("Resume");
    const row = page.locator("#packets button", { hasText: words }).filter({ hasText: "client" }).last();
    await until(`a packet with ${words}`, () => {
      socket.send(bytes);
      return row.count();
    });
    await row.click();
  }

  /** Makes the page as small as a phone's, for the rest of this test. */
  async function usePhone(t) {
    const before = page.viewportSize();
    t.after(() => page.setViewportSize(before));
    await page.setViewportSize(PHONE);
  }

  /** Asserts that an element can be seen without scrolling sideways, and returns its box. */
  async function fits(selector) {
    const box = await (await shows(selector)).boundingBox();
    assert.ok(box.x >= 0 && box.x + box.width <= PHONE.width, `${selector} is at ${JSON.stringify(box)}`);
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), PHONE.width);
    return box;
  }

  /** Runs `meanwhile` while the proxy is stopped with its ports open. */
  async function frozen(meanwhile) {
    proxy.signal("SIGSTOP");
    await meanwhile().finally(() => proxy.signal("SIGCONT"));
  }

  await t.test("it asks for the token, and takes it from a link", async (t) => {
    const { page: other } = await openPage(t, browser);
    assert.equal((await other.goto(HOME)).status(), 401);
    await other.fill("#token", "wrong ✗");
    await other.keyboard.press("Enter");
    await other.waitForSelector('#token-problem:has-text("refused")');
    await other.fill("#token", TOKEN);
    await other.keyboard.press("Enter");
    await other.waitForSelector('.route h2:has-text("chat")');

    await page.goto(`${HOME}#token=${TOKEN}`);
    await shows('.meter.total:has(b:text-is("0")):has-text("of 3 live sessions")');
    assert.equal(page.url(), `${HOME}#/`);
  });

  await t.test("Firefox shows a session and its packets too", async (t) => {
    const firefox = await openPage(t, await startFirefox(t));
    const has = async (selector, words) => (await firefox.page.evaluate(`document.querySelector("${selector}").textContent`)).includes(words);
    await firefox.page.goto(`${HOME}#token=${TOKEN}`);
    await firefox.page.goto(`${HOME}#/sessions?search=Ada`);
    await until("the search", () => has("#range", "of 1"));
    await firefox.page.click("#rows a");
    await until("a packet", () => (ada.send(text(1, "from Ada")), has("#packets", "from Ada")));
    assert.deepEqual(firefox.errors, []);
  });

  await t.test("search finds a session, and Back returns to the search", async () => {
    await page.click("#to-sessions");
    await shows('#range:has-text("of 3")');
    await page.fill("#search", "bOB");
    await shows('#range:has-text("of 1")');
    await page.click("#rows tr");
    await shows('#who:has-text("Bob")');
    await page.goBack();
    await shows('#range:has-text("of 1")');
    assert.equal(await page.inputValue("#search"), "bOB");
  });

  await t.test("a refresh keeps focus and selection", async () => {
    await page.focus("#rows a");
    const length = page.locator("#rows td").nth(5);
    await page.locator("#rows .mono").evaluate((address) => address.ownerDocument.getSelection().selectAllChildren(address));
    const before = await length.textContent();
    await until("a refresh", async () => (await length.textContent()) !== before);
    assert.equal(await page.textContent(":focus"), "Bob");
    assert.match(await page.evaluate("String(getSelection())"), /^127\.0\.0\.1:\d+$/);
  });

  await t.test("Open at applies the minute that it fills in, and can be cleared", async () => {
    await page.focus("#at");
    assert.equal(await page.inputValue("#at"), "");
    await page.click("#at", { position: { x: 15, y: 10 } });
    assert.match(page.url(), /state=all&at=\d{4}-/);
    await press("Any time");
    assert.doesNotMatch(page.url(), /at=/);
    assert.equal(await page.inputValue("#at"), "");
  });

  await t.test("a phone shows a name with its ping, an opened packet and Apply", async (t) => {
    await usePhone(t);
    for (const selector of ["#to-store", "#rows a", '#columns button:text-is("Ping")']) await fits(selector);
    await find("Bob");
    await openPacket(bob, text(1, "small"), "small");
    const { y, height } = await fits("#packet");
    assert.ok(y >= 0 && y + height <= PHONE.height + 1, `the packet is from ${y} to ${y + height}`);
    await press("Impair…");
    await fits('#impair-form button:text-is("Apply")');
    await press("Cancel");
    await page.click("#to-sessions");
  });

  await t.test("the loss of the last seconds is graded, and not that of the whole session", async (t) => {
    const { id } = (await api("sessions?search=Ada")).sessions[0];
    const session = await api(`sessions/${id}`);
    Object.assign(session.link.client, { loss: 0.03, recent_loss: 0 });
    session.link.server.recent_loss = 0.1;
    await page.route("**/sessions?*", (route) => route.fulfill({ json: { total: 1, sessions: [session] } }));
    await page.route(`**/sessions/${id}`, (route) => route.fulfill({ json: session }));
    t.after(() => page.unrouteAll());
    await page.goto(`${HOME}#/sessions/${id}`);
    await shows('#facts tr:has-text("Loss now"):has(.dim:text-is("0%")):has(.bad:text-is("10%"))');
    await shows('#facts tr:has-text("Loss overall"):has-text("3.0%"):not(:has(.grade))');
    await page.goto(`${HOME}#/sessions`);
    await shows('#rows td:nth-child(8) .dim:text-is("0%")');
  });

  await t.test("a packet opens as a tree beside its bytes", async () => {
    await find("Bob");
    await openPacket(bob, text(1, "hello"), "hello");
    assert.match(await page.innerText("#tree"), /Say\s+text "hello"/);
    assert.match(await page.textContent("#hex"), /01 05 68 65 6c 6c 6f ··hello/);
    assert.equal(await page.textContent("#pause"), "Resume");

    await openPacket(bob, Buffer.from("03ffffffffffffffff", "hex"), "Account");
    assert.match(await page.innerText("#tree"), /number 18446744073709551615/);

    await openPacket(bob, Buffer.from([4, 200]), "malformed");
    // It could be a Login that is damaged.
    await shows('#hex:has-text("withheld")');
    await shows('#facts .tally:has-text("malformed")');
    await page.waitForSelector('figure:has-text("Rate") path.client[d^="M"]', { state: "attached" });
  });

  await t.test("a password is not on the page", async () => {
    await openPacket(bob, text(2, PASSWORD), "Login");
    await shows('#hex:has-text("withheld")');
    await shows('#facts dt:text-is("password")');
    assert.ok(!(await page.textContent("body")).includes("hunter2"));
  });

  await t.test("a capture downloads", async () => {
    const [download] = await Promise.all([page.waitForEvent("download"), press("Download capture")]);
    const file = readFileSync(await download.path());
    assert.match(download.suggestedFilename(), /^chat-session-\d+\.pcapng$/);
    assert.equal(file.readUInt32BE(0), 0x0a0d0d0a);
    assert.ok(file.includes(text(1, "hello")));
  });

  await t.test("impairment is set, felt and lifted", async () => {
    await press("Impair…");
    await press("Far away");
    await page.getByLabel("client loss").fill("lots");
    await press("Apply");
    await shows('#impair-form .problem:has-text("client.loss: this is not a percentage")');
    await page.getByLabel("client loss").fill("");
    await page.getByLabel("client delay").fill("300");
    await frozen(async () => {
      await press("Apply");
      await shows('#impair-form .problem:has-text("Waiting for the proxy")');
    });
    await shows('#facts dd:has-text("300ms")');
    const sent = performance.now();
    await ask(bob, text(1, "slow"));
    assert.ok(performance.now() - sent >= 380);
    await press("Lift");
    await page.waitForSelector("#lift", { state: "detached" });
    await press("Impair…");
    await press("Apply");
    await shows('#notice:has-text("Nothing was set")');
  });

  await t.test("a silence shows as a gap in the charts", async () => {
    const ticker = await play("Ticker");
    const tick = () => setInterval(() => ticker.send(text(1, "tick")), 20);
    let ticking = tick();
    try {
      await find("Ticker");
      // A gap is marked only if it is unusual for its sender.
      await until("some seconds of ticks", async () => {
        const [{ id }] = (await api("sessions?search=Ticker")).sessions;
        return (await api(`sessions/${id}`)).samples.filter(({ client }) => client.longest_gap).length >= 3;
      });
      clearInterval(ticking);
      await sleep(2000);
      ticking = tick();
      await shows("#charts rect.gap");
    } finally {
      clearInterval(ticking);
    }
  });

  await t.test("a silent player reads no packets, and a gap that grows", async () => {
    await shows('figure:has-text("Rate") .key.client:text-is("0")');
    const gap = () => page.textContent('#facts tr:has-text("Longest gap") td');
    const before = await gap();
    await until("a longer gap", async () => (await gap()) !== before);
  });

  await t.test("players are told from clients that only connect", async () => {
    await page.click("#to-sessions");
    await shows('#rows tr:has-text("onerror"):has-text("not playing")');
    await page.getByLabel("Players only").check();
    await page.waitForSelector('#rows tr:has-text("onerror")', { state: "detached" });
    await shows('#rows tr:has-text("Bob")');
  });

  await t.test("a kick closes the client's socket once, and says so if it has to wait", async () => {
    await find("Bob");
    await openPacket(bob, text(1, "bye"), "bye");
    let kicks = 0;
    page.on("request", (request) => (kicks += request.method() === "DELETE"));
    await frozen(async () => {
      await press("Kick");
      await shows('#notice:has-text("Waiting for the proxy")');
      await press("Kick");
    });
    await bob.closed;
    await shows('#notice:has-text("Kicked")');
    await shows("#state .closed");
    assert.equal(kicks, 1);
    assert.ok(await page.isDisabled("#kick"));
    assert.equal(ada.readyState, ada.OPEN);
  });

  await t.test("a closed session's packet can be dismissed", async () => {
    await press("Close the packet");
    assert.ok(await page.isHidden("#packet"));
    await page.locator("#packets button").last().click();
    await shows("#packet");
    await page.keyboard.press("Escape");
    assert.ok(await page.isHidden("#packet"));
  });

  await t.test("names, packets and script errors stay text", async () => {
    const staysText = async (selector) => {
      await until(`the markup in ${selector}`, async () => (await page.textContent(selector)).includes(MARKUP));
      assert.equal(await page.locator("body :is(script, img)").count(), 0);
      assert.doesNotMatch(await page.textContent(selector), /[\p{Cc}\p{Cf}]/u);
    };
    await page.click("#to-sessions");
    await staysText("#rows");
    await find("onerror");
    await staysText("#who");
    await openPacket(mallory, text(1, `${MARKUP}\x1b`), "onerror");
    await staysText("#tree");
    mallory.send(text(1, "oops"));
    await page.click("#to-overview");
    await staysText(".script-error");
  });

  await t.test("a shared address is banned only by force, and unbanned", async () => {
    await find("Ada");
    await press("Ban…");
    await page.getByLabel("Reason").fill("<b>rude</b>");
    await press("Ban");
    await shows('#ban-form .problem:has-text("share")');
    assert.equal(ada.readyState, ada.OPEN);
    await page.getByLabel("Ban it anyway").check();
    await press("Ban");
    await ada.closed;
    await assert.rejects(play("Ada"));

    await page.click("#to-overview");
    await shows('#bans tr:has-text("127.0.0.1"):has-text("<b>rude</b>")');
    await press("Unban");
    await shows('#bans:has-text("Nobody is banned")');
    await play("Ada");
  });

  await t.test("a player's bans are found and lifted by name", async () => {
    for (const [address, name] of [["192.0.2.1", "Eve"], ["192.0.2.2", "eve"], ["192.0.2.3", "Evelyn"]]) {
      await cli("ban", address, "--name", name);
    }
    await page.getByLabel("Find a ban").fill("evel");
    await shows('#bans-count:text-is("1")');
    await shows('#bans tr:has-text("192.0.2.3"):has-text("Evelyn")');
    await page.getByLabel("Find a ban").fill("EVE");
    await press("Unban Eve");
    await shows('#notice:has-text("every ban of Eve")');
    assert.deepEqual((await api("bans")).bans.map(({ name }) => name), ["Evelyn"]);
  });

  await t.test("a phone shows Unban and Download", async (t) => {
    await usePhone(t);
    await page.getByLabel("Find a ban").fill("");
    for (const selector of ["#bans button", "#captures button"]) await fits(selector);
  });

  await t.test("a command runs, and its result stays text", async () => {
    const call = (line) => page.fill("#command", line).then(() => press("Run"));
    await page.getByRole("button", { name: "Command…" }).first().click();
    await call(`echo a "${MARKUP}"`);
    await shows('#command-result:has-text("onerror")');
    assert.deepEqual(JSON.parse(await page.textContent("#command-result")), { words: ["a", MARKUP] });
    await call('echo "a');
    await shows('#command-problem:has-text("double quote")');
    await call("dance");
    await shows('#command-problem:has-text("no script knows")');
    await call("fill");
    await shows('#command-result:has-text("true")');
    await press("Close");
  });

  await t.test("the store's keys are listed, set, edited and deleted", async () => {
    const row = (key) => page.locator("#entries tr", { hasText: key });
    await page.click("#to-store");
    await row("<00ff>").getByText("Edit…").click();
    await page.getByLabel("Seconds until").fill("7200");
    await press("Set");
    await shows('#notice:has-text("Set <00ff>")');
    const kept = await api("store/%00%ff");
    assert.deepEqual([kept.value, typeof kept.expires], ["a\nb", "string"]);
    await page.getByLabel("Next page").click();
    await row("n:60").getByText("9223372036854775807").waitFor();

    await page.getByLabel("Prefix").fill("<");
    await shows('#no-entries:has-text("No key starts")');
    await press("Set a key…");
    await page.fill("#entry-key", MARKUP);
    await page.fill("#entry-value", "2.0");
    await press("Set");
    await row(MARKUP).getByText("Edit…").click();
    assert.equal(await cli("call", "chat", "get", MARKUP), "float 2.0\n");
    await page.fill("#entry-value", "lots");
    await press("Set");
    await shows('#entry-form .problem:has-text("must be a number")');
    await press("Cancel");
    await press("Delete");
    await shows('#no-entries:has-text("No key starts")');
    assert.equal(await cli("call", "chat", "get", MARKUP), "nil nil\n");
    await page.click("#to-overview");
  });

  await t.test("a route's capture file downloads", async () => {
    const [download] = await Promise.all([page.waitForEvent("download"), page.click("#captures button")]);
    assert.ok(readFileSync(await download.path()).includes(text(1, "hello")));
  });

  await t.test("a room leads to its members' sessions and packets, and back", async (t) => {
    const secret = "00112233445566778899aabbccddeeff";
    const enter = (name, room = secret) => joinRoom(t, `${PARTY}/?${new URLSearchParams({ name })}`, room);
    await page.click("#to-rooms");
    await shows('#rooms:has-text("No rooms")');
    const [host, guest, other] = [await enter("Hal"), await enter(MARKUP), await enter("Olga", "another")];
    const room = `.room:has(h2:text-is("${host.id}"))`;
    await shows(`${room}:has-text("2 members") tr:has-text("${host.address}"):has-text("Hal"):has-text("7777/udp")`);
    await shows('#range:has-text("of 2")');
    guest.socket.terminate();
    await shows(`${room} tr:has-text("${guest.address}") .chip:text-is("away")`);
    assert.ok((await page.textContent(room)).includes(MARKUP));
    assert.ok(!(await page.content()).includes(secret));

    await page.click(`${room} a:has-text("Hal")`);
    await shows(`#facts [data-key=Room]:has-text("${host.id}"):has-text("${host.address}")`);
    const packet = page.locator("#packets button", { hasText: ":7777 → 255.255.255.255:7777" }).filter({ hasText: "anyone?" });
    await until("a broadcast", () => (host.send("255.255.255.255", text(1, "anyone?")), packet.count()));
    await page.click("#members");
    await shows('#range:has-text("of 1")');
    await page.click(`${room} a:text-is("All its sessions")`);
    await shows('#range:has-text("of 2")');
    await page.click("#room");
    await shows('#range:has-text("of 3")');

    other.leave();
    await page.goto(`${HOME}#/rooms?room=${other.id}`);
    await page.click('#rooms a:has-text("closed sessions")');
    await shows(`#rows tr:has-text("Olga"):has-text("${other.address}") .closed`);
    await page.click("#to-overview");
  });

  await t.test("the byte at which decoding failed is marked, where the schema has no secret", async (t) => {
    const decoder = join(scratch(), "moves.yaml");
    writeFileSync(decoder, SCHEMA.replace(/.*Login.*\n/, ""));
    configure({ moves: { listen: "ws://127.0.0.1:8083", upstream: "udp://127.0.0.1:27960", decoder } });
    await cli("reload");
    const mover = await connect(t, "ws://127.0.0.1:8083");
    const [{ id }] = (await api("sessions?route=moves")).sessions;
    await page.goto(`${HOME}#/sessions/${id}`);
    await shows("#session");
    await openPacket(mover, Buffer.from([4, 200]), "malformed");
    assert.equal(await page.textContent("#hex .bytes mark"), "c8 ");
    configure();
    await cli("reload");
  });

  await t.test("servers", async (t) => {
    const [main, spare] = ["127.0.0.1:27961", "127.0.0.1:27962"];
    const info = (name) => Buffer.from(`\xff\xff\xff\xffinfoResponse\n\\hostname\\${name}\\mapname\\<i>dm1\\clients\\3\\sv_maxclients\\8`, "latin1");
    let answer = info(MARKUP);
    await udpServer(t, 27961, () => answer);
    await udpServer(t, 27962, () => info("Lobby"));
    const row = (address) => `.servers tr:has-text("${address}")`;
    const isDrained = async () => (await api("servers?route=arena")).servers[0].drained;

    await t.test("a reload's new route appears in the list of routes", async () => {
      await page.click("#to-sessions");
      await page.waitForSelector('#route [value="chat"]', { state: "attached" });
      const health = { probe: "quake3", every: "100ms", timeout: "500ms" };
      configure({ arena: { listen: "ws://127.0.0.1:8082", upstream: `udp://${main}`, fallback: `udp://${spare}`, health } });
      proxy.signal("SIGHUP");
      await until("the reload", async () => (await api("routes")).routes.length === 3);
      await page.focus("#route");
      await page.selectOption("#route", "arena");
    });

    await t.test("each shows its health and what it reports, as text", async () => {
      await until("the probes", async () => (await api("servers?route=arena")).servers.every(({ up }) => up));
      await ask(await connect(t, "ws://127.0.0.1:8082"), "hello");
      await page.click("#to-servers");
      await shows(`${row(main)}:has(.chip.up):has(.sessions a:text-is("1")):has(.probe:has-text("ms"))`);
      assert.deepEqual(await page.locator(`${row(main)} :is(.name, .map, .players)`).allTextContents(), [MARKUP, "<i>dm1", "3 / 8"]);
      assert.equal(await page.locator("body :is(script, img, i)").count(), 0);
      await shows(`${row(spare)} .chip:text-is("fallback")`);
      await shows(`${row("27960")} .chip.unchecked`);
      await page.fill("#search", "LOBBY");
      await shows('#range:has-text("of 1")');
      await page.fill("#search", "");
    });

    await t.test("one is drained and put back on a phone, and a double click acts once", async (t) => {
      await usePhone(t);
      for (const cell of [".name", ".players", ".probe"]) await fits(`${row(main)} ${cell}`);
      const { x, y } = await fits(`${row(main)} button`);
      // The second click comes once the button has become its opposite.
      await page.mouse.click(x + 5, y + 5);
      await shows('.servers header:has-text("go to the fallback")');
      const button = page.locator(`${row(main)} button:text-is("Put back")`);
      const clickAgain = (it) => it.dispatchEvent(new it.ownerDocument.defaultView.MouseEvent("click", { detail: 2, cancelable: true }));
      assert.equal(await button.evaluate(clickAgain), false);
      assert.ok(await isDrained());
      await button.click();
      await shows(`${row(main)} button:text-is("Drain")`);
      assert.ok(!(await isDrained()));
    });

    await t.test("one that hangs is down with the cause, and still leads to its sessions", async () => {
      answer = null;
      await shows(`${row(main)}:has(.chip.down) .cause:has-text("in a row failed: no answer within 500ms")`);
      await page.click(`${row(main)} .sessions a`);
      await shows('#range:has-text("of 1")');
    });
    await page.click("#to-overview");
  });

  await t.test("a hidden tab asks nothing", async () => {
    // Headless Chromium never hides a page.
    const hide = (hidden) =>
      page.evaluate(`Object.defineProperty(document, "hidden", { value: ${hidden}, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"))`);
    await hide(true);
    await sleep(500);
    const asked = urls.length;
    await sleep(3500);
    assert.deepEqual(urls.slice(asked), []);
    await hide(false);
    await until("a request", () => urls.length > asked);
  });

  await t.test("the page asks no one else, and logs only the refusals that were meant", () => {
    assert.deepEqual(new Set(urls.map((url) => new URL(url).origin)), new Set([new URL(HOME).origin]));
    assert.ok(!urls.some((url) => url.split("#")[0].includes("token-of-the-admin")));
    // The page before it has the token, bad input, the ban without force, and a capture that is not yet on disk.
    assert.deepEqual(errors.filter((error) => !/status of (401|400|409|404)/.test(error)), []);
  });

  await t.test("every page says when the proxy is away, and none takes a new session for an old one", async (t) => {
    const views = [page];
    const [{ id }] = (await api("sessions?state=all&search=Bob")).sessions;
    for (const [view, loaded] of [["", "#rows a"], [`/${id}`, "#state .closed"], ["/999", "#missing a"]]) {
      const { page: other } = await openPage(t, browser);
      await other.goto(`${HOME}#token=${TOKEN}`);
      await other.goto(`${HOME}#/sessions${view}`);
      await other.waitForSelector(loaded);
      views.push(other);
    }
    await proxy.stop();
    for (const view of views) await view.waitForSelector('#banner:has-text("does not answer")');
    await startProxy(t, routes());
    for (const name of ["Cy", "Di"]) await ask(await play(name), text(1, "hello"));
    for (const view of views) await view.waitForSelector("#banner", { state: "hidden" });
    await shows('.meter.total b:text-is("2")');
    await views[2].waitForSelector(`#missing:has-text("no session ${id}")`);
    assert.ok(await views[2].isHidden("#ban"));
  });
});
