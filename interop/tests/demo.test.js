import assert from "node:assert/strict";
import { test } from "node:test";

import { openPage, startBrowser } from "../support/browser.js";
import { until } from "../support/programs.js";
import { metric, startCommand } from "../support/proxy.js";

test("the demo plays in Chromium", async (t) => {
  const demo = await startCommand(t, ["demo"]);
  const [, address] = await demo.prints(/Play at (\S+)\n/);
  const { page, errors, urls } = await openPage(t, await startBrowser(t));
  const shows = (selector) => page.waitForSelector(selector);
  const position = () => page.locator("body").evaluate(({ dataset }) => Number(dataset.x));

  await t.test("a player joins the bots", async () => {
    await page.goto(Object.assign(new URL(address), { search: "name=Ada" }).href);
    await shows('body[data-connected="true"]');
    await shows('#scores li.you:has-text("Ada")');
    await shows("#scores li:not(.you)");
    await shows('#ping:text-matches("^[0-9.]+$")');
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

  await t.test("the filter clamps the speed hack", async () => {
    await shows('body[data-asked="9"][data-granted="9"][data-clamped="false"]');
    await page.check("#hack");
    await shows('body[data-asked="90"][data-granted="9"][data-clamped="true"]');
  });

  await t.test("the filter masks an insult, and chat stays text", async () => {
    await page.fill("#text", "<i>hi</i> noob");
    await page.keyboard.press("Enter");
    await shows('body[data-masked="true"] #chat li:has-text("<i>hi</i> ****")');
    // The chat came after hacked inputs, so the server has had them by now.
    assert.equal(await page.getAttribute("body", "data-clamped"), "true");
  });

  await t.test("the page links to the inspector", async () => {
    const [, inspector] = await demo.prints(/inspector, at (\S+)\n/);
    assert.equal(await page.getAttribute("#inspector:visible", "href"), inspector);
  });

  await t.test("the page asks no one else and logs no error", async () => {
    const hosts = urls.filter((url) => !url.startsWith("data:")).map((url) => new URL(url).host);
    assert.deepEqual(new Set(hosts), new Set([new URL(address).host]));
    assert.deepEqual(errors, []);
    assert.equal(await metric("script_errors_total"), 0);
  });

  await t.test("the filter reports the cheat when the player leaves", async () => {
    await page.close();
    await demo.prints(/left; clamped: [1-9]/);
  });
});
