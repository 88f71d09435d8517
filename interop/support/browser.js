// The system's Chromium and Firefox. Playwright drives the one, and Puppeteer the other, as Playwright needs a Firefox of its own.

import { chromium } from "playwright-core";
import puppeteer from "puppeteer-core";

import { run } from "./programs.js";

const QUIET = ["--disable-background-networking", "--disable-component-update"];
const MESA = ["--use-angle=gl", "--ignore-gpu-blocklist"];
/** For a browser with a display, which paints every pixel of a game on the CPU. */
export const SMALL_VIEWPORT = { width: 320, height: 240 };
/** Firefox then starts fewer processes and keeps no history, which saves a third of its work. */
const LEAN_FIREFOX = {
  "browser.newtab.preload": false,
  "browser.sessionstore.max_tabs_undo": 0,
  "dom.ipc.keepProcessesAlive.web": 1,
  "dom.ipc.processPrelaunch.enabled": false,
  "dom.ipc.processCount": 1,
  "extensions.enabledScopes": 0,
  "extensions.webextensions.remote": false,
  "places.history.enabled": false,
  "ui.prefersReducedMotion": 1,
};

const pathOf = async (command) => (await run("sh", ["-c", 'command -v "$0"', command])).stdout.trim();

/**
 * Without a `display` it is the headless shell, which opens a page with a tenth of the whole browser's work.
 * `command` can name a script that runs Chromium.
 */
export async function startChromium(t, { display, command = display ? "chromium" : "chromium-headless-shell" } = {}) {
  const browser = await chromium.launch({
    executablePath: await pathOf(command),
    args: [...QUIET, ...(display ? MESA : ["--disable-gpu"])],
    headless: !display,
    env: { ...process.env, DISPLAY: display },
  });
  t.after(() => browser.close());
  return browser;
}

/** The whole browser, whose background tabs are hidden and slowed as a player's are. Playwright keeps every tab visible. */
export async function startThrottlingChromium(t, { display }) {
  const browser = await puppeteer.launch({
    executablePath: await pathOf("chromium"),
    args: [...QUIET, ...MESA, "--no-sandbox"],
    ignoreDefaultArgs: ["--disable-background-timer-throttling", "--disable-backgrounding-occluded-windows"],
    headless: false,
    defaultViewport: SMALL_VIEWPORT,
    env: { ...process.env, DISPLAY: display },
  });
  t.after(() => browser.close());
  return browser;
}

export const startBrowser = (t, command) => startChromium(t, { command });

export async function startFirefox(t, { display } = {}) {
  const browser = await puppeteer.launch({
    browser: "firefox",
    executablePath: await pathOf("firefox-esr"),
    acceptInsecureCerts: true,
    ...(display && { defaultViewport: SMALL_VIEWPORT }),
    headless: !display,
    env: { ...process.env, DISPLAY: display },
    extraPrefsFirefox: { ...LEAN_FIREFOX, "webgl.force-enabled": true },
  });
  t.after(() => browser.close());
  return browser;
}

/** The pages of both have `goto`, `evaluate`, `screenshot`, `keyboard` and `mouse`. */
export const BROWSERS = { Chromium: startChromium, Firefox: startFirefox };

/**
 * A new page, with lists that grow: what it logged, its errors, and every URL that it asked for (in Firefox, no WebSocket's).
 * `preload` is a script that runs before the page's own. The other options are Playwright's.
 */
export async function openPage(t, browser, { preload, ...options } = {}) {
  const isFirefox = "createBrowserContext" in browser;
  const [page, lines, errors, urls] = [await browser.newPage(isFirefox ? {} : options), [], [], []];
  // The browser may have been closed first.
  t.after(() => page.close().catch(() => {}));
  page.setDefaultTimeout(60_000);
  page.on("console", (message) => (message.type() === "error" ? errors : lines).push(message.text()));
  page.on("pageerror", (error) => errors.push(String(error)));
  page.on("request", (request) => urls.push(request.url()));
  page.on("websocket", (socket) => urls.push(socket.url()));
  if (preload) await (isFirefox ? page.evaluateOnNewDocument(preload) : page.addInitScript(preload));
  return { page, lines, errors, urls };
}
