// A player of the OpenArena example's LAN party, who works the game's own menus by keyboard.
/* global requestAnimationFrame, tollbridge */

import { openPage } from "./browser.js";
import { watch } from "./visit.js";

const FPS = 8;

export class Player {
  /** Opens a link in a new tab, and waits for the game's main menu. */
  static async arrive(t, browser, link, name) {
    const tab = watch(await openPage(t, browser));
    await tab.page.goto(Object.assign(new URL(link), { search: `name=${name}&width=320&height=240&fps=${FPS}` }).href);
    await tab.says("Opening IP socket");
    // The game has asked for its first frame, at the end of which it opens the menu.
    await tab.page.evaluate(() => new Promise(requestAnimationFrame));
    const address = await tab.waitFor("an address", () => tab.page.evaluate(() => tollbridge.lan.address));
    return Object.assign(new Player(), tab, { name, address });
  }

  text(id) {
    return this.page.$eval(`#${id}`, (element) => element.value ?? element.textContent);
  }

  /**
   * The game queues keys, and reads them in order. But when it first draws a menu, it moves the focus to what is under the
   * mouse. So a key that may open a menu is followed by a frame, which comes before any timer of the page that ends later.
   */
  async press(...keys) {
    for (const key of keys) {
      await this.page.keyboard.press(key);
      if (key === "Enter") await this.runsFor(1000 / FPS + 5);
    }
  }

  /** Waits for a line on the game's console that comes after `action` has started. */
  async prints(patterns, action = () => {}) {
    const start = this.lines.length;
    await action();
    for (const pattern of [patterns].flat()) {
      await this.waitFor(`${pattern} from ${this.name}`, () => this.lines.slice(start).some((line) => pattern.test(line)));
    }
  }

  /** Types a line into the game's console, and waits until the game has run it. */
  async command(line) {
    await this.prints(/^done\s*$/, async () => {
      await this.press("Backquote");
      // The line closes the console itself. A key could come after a `disconnect` has closed it, and open it again.
      await this.page.keyboard.type(`/toggleconsole; ${line}; echo done`);
      await this.press("Enter");
    });
  }

  /** From the main menu: Multiplayer, an end to its search, Create, Next and Fight. */
  host() {
    return this.#enters("ArrowDown", "Enter", " ", "Tab", "Tab", "Tab", "Enter", "ArrowUp", "Enter", "ArrowUp", "Enter");
  }

  /** From the main menu, searches the local network until each of these addresses has answered the game's ping. */
  async search(addresses) {
    // A loaded machine needs more patience than the game has. The list is sorted by name, and the console shows each ping.
    await this.command("cl_maxPing 60000; ui_browserSortKey 0; developer 1");
    await this.prints(addresses.map((address) => new RegExp(`ping time \\d+ms from ${address}\\b`)), () => this.press("ArrowDown", "Enter"));
    await this.command("developer 0");
    await this.press(" ");
  }

  /** From the search's list, joins the game in this row. */
  join(row) {
    // Tab leads from the list to Back, Specify, Refresh, Create and Fight.
    return this.#enters("ArrowUp", ...Array(row).fill("ArrowDown"), ...Array(5).fill("Tab"), "Enter");
  }

  #enters(...keys) {
    return this.prints(new RegExp(`${this.name}.* entered the game`), () => this.press(...keys));
  }
}
