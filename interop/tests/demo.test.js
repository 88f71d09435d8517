import assert from "node:assert/strict";
import { createSocket } from "node:dgram";
import { test } from "node:test";

import { MockArena, NOBODY } from "../support/arena.js";
import { BROWSERS, openPage, startBrowser } from "../support/browser.js";
import { addInterface } from "../support/networks.js";
import { run, until } from "../support/programs.js";
import { ADMIN, metric, sessions, startCommand } from "../support/proxy.js";
import { WIRE_URL, Wire } from "../support/wire.js";

const CONNECTED = 'body[data-state="connected"]';
const [RIGHT, DOWN, LEFT, UP] = [0, 64, 128, 192];
/** The arena is drawn on the CPU here, where 60 frames a second would take most of a core. */
const FEWER_FRAMES = "{ const ask = requestAnimationFrame; requestAnimationFrame = (draw) => setTimeout(() => ask(draw), 80); }";
const phone = (width, height) => ({ viewport: { width, height }, hasTouch: true, isMobile: true });

const operator = (...args) => run(process.env.TOLLBRIDGE, args);
const sessionOf = (name) => until(`${name}'s session`, async () => (await sessions()).find(({ tags }) => tags.name === name));

async function startDemo(t, ...args) {
  const demo = await startCommand(t, ["demo", ...args]);
  const [, url] = await demo.prints(/Play at (\S+)\n/);
  return { demo, url };
}

/** Opens the page and presses Play as Ada. */
async function play(t, url, options) {
  const opened = await openPage(t, await startBrowser(t), { preload: FEWER_FRAMES, ...options });
  const { page } = opened;
  const shows = (selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
  const say = async (text) => {
    await page.fill("#text", text);
    await page.keyboard.press("Enter");
  };
  await page.goto(url);
  await shows(CONNECTED);
  await page.fill("#name", "Ada");
  await page.click("#play");
  await shows("#scores .you", "Ada");
  return { ...opened, shows, say };
}

/** Gives a function that lists each value that `read` has had since now, however briefly. `read` runs in the page. */
async function record(page, read) {
  const seen = await page.evaluateHandle(`(() => {
    const [read, seen] = [${read}, new Set()];
    const note = () => seen.add(read(document));
    new MutationObserver(note).observe(document, { subtree: true, childList: true, attributes: true });
    return note();
  })()`);
  return () => seen.evaluate((values) => [...values]);
}

test("the demo offers each transport, and shows what loss does to it", async (t) => {
  await addInterface();
  const { url } = await startDemo(t);
  const { page, errors, shows } = await play(t, url);
  const reads = (id, isWanted) => until(`${id} to show it`, async () => isWanted(Number(await page.textContent(id))));
  await page.selectOption("#choose-loss", "15");
  for (const transport of ["WebTransport", "WebRTC"]) {
    await page.selectOption("#choose-transport", transport);
    await shows("#transport", transport);
    await shows("#effect", "stays lost");
    await reads("#loss", (percent) => percent >= 5);
  }
  await page.selectOption("#choose-transport", "WebSocket");
  await shows("#effect", "stalls");
  await reads("#loss", (percent) => percent === 0);
  await reads("#stall", (ms) => ms >= 150);
  await page.selectOption("#choose-loss", "0");
  await until("the loss to end", async () => !(await sessionOf("Ada")).impair?.server?.loss);
  assert.deepEqual([await page.locator("#chat", { hasText: "/loss" }).count(), errors], [0, []]);

  await t.test("it asks again for an earlier loss, if the answer to a later one never came", async () => {
    const said = await page.evaluateHandle(async () => {
      const [{ NetworkPanel }, lines] = [await import("./network.js"), []];
      const panel = new NetworkPanel((line) => lines.push(line) === 1 && panel.confirm(line));
      return lines;
    });
    for (const percent of ["15", "5", "15"]) {
      await page.selectOption("#choose-loss", percent);
      await until(`a line for ${percent}%`, async () => (await said.jsonValue()).at(-1) === `/loss ${percent} websocket`);
    }
  });
});

test("the demo plays in Chromium", async (t) => {
  const { demo, url } = await startDemo(t);
  const { page, errors, urls, shows, say } = await play(t, url);
  const position = () => page.locator("body").evaluate(({ dataset }) => Number(dataset.x));
  const litRules = await record(page, (document) => document.querySelector("#filter .active")?.dataset.rule ?? "none");

  await t.test("a player joins the bots through tollbridge.js", async () => {
    await shows("#scores li:not(.you)", "Mallory");
    await shows("#gems", "of 50 gems");
    await shows("#ping", /^[0-9.]+$/);
    assert.equal(await page.evaluate("tollbridge.transport"), "websocket");
  });

  await t.test("the keys fly the ship", async () => {
    for (const [key, sign] of [["ArrowRight", 1], ["ArrowLeft", -1]]) {
      await page.keyboard.down(key);
      // Many small steps one way: a ship that is shot down also moves, but in one leap.
      let [last, steps] = [await position(), 0];
      await until(`${key} to move the ship`, async () => {
        const now = await position();
        [last, steps] = [now, Math.sign(now - last) === sign ? steps + 1 : 0];
        return steps >= 3;
      });
      await page.keyboard.up(key);
    }
  });

  await t.test("no rule lights up for honest play, or for stars that the player typed", async () => {
    await say("five ***** stars");
    await shows("#chat li", "five ***** stars");
    assert.deepEqual(await litRules(), ["none"]);
  });

  await t.test("the filter clamps the speed hack and says so, until it is switched off", async () => {
    await page.click("#hack");
    await shows("#notice", "Speed hack blocked: 90 cut to 9.");
    await shows('body[data-asked="90"][data-granted="9"] #filter .active', "MAX_SPEED");
    await page.click("#hack");
    await page.waitForSelector("#filter .active", { state: "detached" });
    assert.deepEqual(await litRules(), ["none", "speed"]);
  });

  await t.test("the filter masks an insult, and chat stays text", async () => {
    await say("<i>hi</i> noob");
    await shows("#chat li", "<i>hi</i> ****");
    assert.deepEqual(await litRules(), ["none", "speed", "insult"]);
  });

  await t.test("a line over the filter's rate is marked as not sent, and put back in the box", async () => {
    await page.locator("#text").evaluate((box) => {
      for (let line = 1; line <= 4; line++) {
        box.value = `line ${line}`;
        box.form.requestSubmit();
      }
    });
    await shows("#chat .failed", /Not sent. Too fast.*line 4/);
    assert.equal(await page.inputValue("#text"), "line 4");
  });

  await t.test("the menu changes the name", async () => {
    await page.click("#open-menu");
    await page.keyboard.type("<b>Grace");
    await page.keyboard.press("Enter");
    await shows("#scores .you", "<b>Grace");
    assert.ok(await sessionOf("<b>Grace"));
  });

  await t.test("the page links to the inspector", async () => {
    const [, inspector] = await demo.prints(/inspector, at (\S+)\n/);
    assert.equal(await page.getAttribute("#inspector:visible", "href"), inspector);
  });

  await t.test("the page asks no one else and logs no error", async () => {
    const hosts = urls.filter((asked) => !asked.startsWith("data:")).map((asked) => new URL(asked).host);
    assert.deepEqual(new Set(hosts), new Set([new URL(url).host]));
    assert.deepEqual(errors, []);
    assert.equal(await metric("script_errors_total"), 0);
  });

  await t.test("the filter reports the cheat when the player leaves", async () => {
    await page.close();
    await demo.prints(/left; clamped: [1-9]/);
  });
});

test("the demo plays in Firefox", async (t) => {
  const { url } = await startDemo(t);
  const { page, errors } = await openPage(t, await BROWSERS.Firefox(t));
  const shows = (selector, text) =>
    until(`${selector} to show ${text}`, async () => (await page.evaluate(`document.querySelector('${selector}').textContent`)).includes(text));
  const position = async () => Number(await page.evaluate("document.body.dataset.x"));

  await page.goto(url);
  await shows("#scores", "Mallory");
  await page.keyboard.type("Ada\n");
  await shows("#scores .you", "Ada");
  await page.keyboard.down("ArrowLeft");
  await until("the ship to reach the left wall", async () => (await position()) === 20);
  await page.keyboard.press("h");
  await shows("#notice.active", "Speed hack blocked");
  await page.keyboard.type("\nhi noob\n");
  await shows("#chat", "hi ****");
  assert.deepEqual(errors, []);
});

test("the page says why there is no game", async (t) => {
  const listen = ["--listen", "127.0.0.1:8348"];
  const { demo } = await startDemo(t, ...listen);
  const wire = await Wire.lay(t);
  const { page, shows, say } = await play(t, WIRE_URL);
  const titles = await record(page, (document) => document.querySelector("#status-title").textContent);
  const ownShips = await record(page, (document) => document.querySelector("#scores").textContent.split("Ada").length - 1);
  const rejoin = async () => {
    await page.click("#rejoin");
    await shows(CONNECTED);
  };

  await t.test("a broken connection is resumed", async () => {
    const mend = await wire.cut();
    await shows("#status", "Reconnecting…");
    await mend();
    await shows(CONNECTED);
    assert.equal(await page.locator("#scores .you").count(), 1);
  });

  await t.test("silence is not blamed on a full arena, and is retried", async () => {
    const impair = `http://${ADMIN}/api/v1/sessions/${(await sessionOf("Ada")).id}/impair`;
    const headers = { "Content-Type": "application/json" };
    assert.ok((await fetch(impair, { method: "PUT", headers, body: '{"client": {"loss": "100%"}}' })).ok);
    await shows("#status", "Nothing is coming from the game server");
    assert.deepEqual([await page.textContent("#ping"), await page.textContent("#loss")], ["–", "–"]);
    assert.ok((await fetch(impair, { method: "DELETE", headers })).ok);
    await shows(CONNECTED);
    assert.ok(!(await titles()).some((title) => title.includes("full")));
  });

  await t.test("a kick is named, and chat is kept until it can be sent", async () => {
    await operator("kick", String((await sessionOf("Ada")).id));
    await shows("#status", "You were kicked");
    await say("unfair");
    await shows("#chat .failed", "You are not connected");
    assert.equal(await page.inputValue("#text"), "unfair");
    await rejoin();
  });

  await t.test("no old ship stays behind after a new session", async () => {
    await operator("kick", String((await sessionOf("Ada")).id));
    await rejoin();
    assert.deepEqual(await ownShips(), [1]);
  });

  await t.test("a full arena is named, and is joined when there is room", async (t) => {
    const [, port] = await demo.prints(/udp:\/\/127.0.0.1:(\d+), through/);
    await operator("kick", String((await sessionOf("Ada")).id));
    const crowd = Array.from({ length: 16 }, () => createSocket("udp4"));
    const heard = new Set();
    crowd.forEach((socket) => socket.on("message", (datagram) => datagram[2] === 129 && heard.add(socket)));
    const join = () => crowd.forEach((socket) => socket.send("\0\0\x01\x01x", Number(port), "127.0.0.1"));
    const joining = setInterval(join, 200);
    t.after(() => (clearInterval(joining), crowd.forEach((socket) => socket.close())));
    await until("the crowd has every place that the five bots leave", () => heard.size >= 11);
    await page.click("#rejoin");
    await shows("#status", "The arena is full");
    clearInterval(joining);
    await shows(CONNECTED);
    assert.ok(await page.isHidden("#status"));
  });

  await t.test("a shutdown is named, and so is a proxy that is not there", async (t) => {
    await demo.stop();
    await shows("#status", "Tollbridge has shut down");
    await page.click("#rejoin");
    await shows("#status", "Tollbridge does not answer");
    await startDemo(t, ...listen);
    await shows(CONNECTED);
    assert.ok(await page.isHidden("#status"));
  });
});

test("a ban is shown with its reason and its end, at once and on the next visit", async (t) => {
  const { url } = await startDemo(t);
  const { page, shows } = await play(t, url, { locale: "en-GB", timezoneId: "UTC" });
  await operator("ban", "127.0.0.1", "--for", "2d", "--reason", "<b>speed</b> hack");
  const { bans } = await (await fetch(`http://${ADMIN}/api/v1/bans`)).json();
  const end = new Date(bans[0].until).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short", timeZone: "UTC" });
  const check = async () => {
    await shows("#status", "You are banned");
    assert.equal(await page.textContent("#status-detail"), `Reason: <b>speed</b> hack. The ban ends on ${end}.`);
  };
  await check();
  await page.reload();
  await check();

  await operator("unban", "127.0.0.1");
  await page.click("#rejoin");
  await shows(CONNECTED);
});

test("the page on a laptop, with a mock server", async (t) => {
  const arena = await MockArena.start(t);
  const { page, shows, say } = await play(t, arena.url);
  const { keyboard, mouse } = page;
  const focused = () => page.evaluate("document.activeElement.id");

  await t.test("Space fires at the nearest rival while the keys steer", async () => {
    await keyboard.down("KeyS");
    await keyboard.down("Space");
    await arena.receives({ thrust: true, heading: DOWN, fire: true, aim: UP });
    await keyboard.up("KeyS");
    await keyboard.up("Space");
    await arena.receives({ thrust: false, fire: false });
  });

  await t.test("the mouse aims and fires", async () => {
    const { x, y, width, height } = await page.locator("#arena").boundingBox();
    await mouse.move(x + 20, y + height / 2);
    await mouse.down();
    await arena.receives({ fire: true, aim: LEFT });
    await mouse.move(x + width - 20, y + height / 2);
    await arena.receives({ fire: true, aim: RIGHT });
    await mouse.up();
  });

  await t.test("Enter opens the chat box and sends, Escape leaves it, and keys in it only type", async () => {
    await keyboard.press("Enter");
    await keyboard.type("wash d");
    await keyboard.press("Escape");
    assert.deepEqual([await focused(), await page.inputValue("#text"), arena.said], ["arena", "wash d", []]);
    await keyboard.press("Enter");
    await keyboard.down("Enter");
    await keyboard.down("Enter");
    await keyboard.up("Enter");
    await shows("#chat li", "wash d");
    assert.deepEqual([await focused(), arena.said, arena.input.speed], ["arena", ["wash d"], 9]);
  });

  await t.test("Space fires after a click on a button, and presses a button that has the keyboard's focus", async () => {
    await page.click("#hack");
    await keyboard.down("Space");
    await arena.receives({ fire: true, speed: 90 });
    await keyboard.up("Space");
    await arena.receives({ fire: false, speed: 90 });
    await page.focus("#hack");
    await keyboard.press("Space");
    await arena.receives({ fire: false, speed: 9 });
    await page.focus("#open-menu");
    await keyboard.press("Enter");
    assert.equal(await focused(), "name");
    await keyboard.press("Escape");
    assert.deepEqual([await focused(), await page.isHidden("#menu")], ["arena", true]);
  });

  await t.test("the chat box takes only what fits in a packet, and all of that is sent", async () => {
    await page.fill("#text", "!");
    await keyboard.press("Home");
    await keyboard.insertText("語".repeat(120));
    const fits = `${"語".repeat(39)}!`;
    assert.equal(await page.inputValue("#text"), fits);
    await keyboard.press("Enter");
    await shows("#chat li", fits);
    assert.equal(arena.said.at(-1), fits);
  });

  await t.test("a line that never comes back is marked", async () => {
    arena.echoesChat = false;
    await say("anyone?");
    await shows("#chat .failed", "anyone?");
    assert.equal(await page.locator("#chat .failed").count(), 1);
  });

  await t.test("loss is shown, and a ping is not shown once it is old", async () => {
    await shows("#loss", /^0$/);
    await shows("#ping", /^[0-9.]+$/);
    Object.assign(arena, { isLossy: true, answersPings: false });
    await shows("#loss", /^(49|50)$/);
    await shows(`${CONNECTED} #ping`, "–");
  });

  await t.test("a game server that is down is named, and is joined when it is back", async () => {
    arena.close();
    await shows("#status", "The game server is down");
    await arena.listen();
    await shows(CONNECTED);
    assert.ok(await page.isHidden("#status"));
  });

  await t.test("a round has a countdown, progress and a result", async () => {
    const [own, rival] = arena.ships;
    arena.round = { countdown: 3, winner: NOBODY };
    await shows("#banner", "3 First to 50 gems wins.");
    [arena.round.countdown, own.score, own.health] = [0, 25, 0];
    await shows("#banner", "Shot down");
    assert.equal(await page.locator("#progress").evaluate(({ value }) => value), 0.5);
    [arena.round, rival.score, rival.name] = [{ countdown: 5, winner: 1 }, 50, "<i>Rival"];
    await shows("#banner", "<i>Rival wins You came 2nd. Next round in 5.");
    arena.round.winner = 0;
    await shows("#banner", /You win! It took [0-9.]+ s. That is your best yet./);
  });

  await t.test("the server is told when the player leaves the page", async () => {
    await page.goto("about:blank");
    assert.ok(await until("the message", () => arena.hasLeft));
  });
});

test("the page on a phone, with a mock server", async (t) => {
  const arena = await MockArena.start(t);
  const { page, shows } = await play(t, arena.url, phone(320, 568));
  const devtools = await page.context().newCDPSession(page);
  const touch = (type, ...touchPoints) => devtools.send("Input.dispatchTouchEvent", { type, touchPoints });

  await t.test("it says how to move", async () => {
    assert.equal(await page.innerText("#stick:visible"), "Drag to fly");
    await page.tap("#open-menu");
    await shows("#menu p", "Drag anywhere to fly");
    await page.tap("#play");
  });

  await t.test("a second finger fires, and the first goes on steering", async () => {
    const { x, y } = await page.locator("#fire").boundingBox();
    const thumb = { id: 1, x: 100, y: 300 };
    await touch("touchStart", { ...thumb, y: 240 });
    await touch("touchMove", thumb);
    await arena.receives({ thrust: true, heading: DOWN, fire: false });
    for (const second of [{ id: 2, x: 250, y: 200 }, { id: 3, x: x + 38, y: y + 38 }]) {
      await touch("touchStart", thumb, second);
      await arena.receives({ thrust: true, heading: DOWN, fire: true, aim: UP });
      await touch("touchEnd", second);
      await arena.receives({ thrust: true, heading: DOWN, fire: false });
    }
    await touch("touchEnd");
    await arena.receives({ thrust: false, fire: false });
  });
});

test("the demo fits a phone's screen", async (t) => {
  const { url } = await startDemo(t);
  const { page, shows } = await play(t, url, phone(320, 568));
  await page.tap("#hack");

  for (const [width, height] of [[320, 568], [390, 664], [568, 320], [844, 390], [768, 1024]]) {
    await t.test(`at ${width} by ${height}, the game, its controls and the filter's notice need no scrolling`, async () => {
      await page.setViewportSize({ width, height });
      await page.tap("#open-menu");
      await shows("#notice", "Speed hack blocked");
      for (const id of ["arena", "notice", "fire", "ping", "loss", "hack", "granted", "text", "open-menu", "name", "play"]) {
        const box = await page.locator(`#${id}`).boundingBox();
        const fits = box.x >= 0 && box.y >= 0 && box.x + box.width <= width && box.y + box.height <= height;
        assert.ok(fits, `#${id} is at ${JSON.stringify(box)}`);
      }
      await page.tap("#play");
      const stage = await page.locator("#arena").boundingBox();
      assert.ok(stage.width * stage.height > 0.55 * width * height, "the arena has most of the screen");
      assert.equal(await page.evaluate("document.documentElement.scrollWidth"), width);
    });
  }
});
