// The system's Chromium, driven by Playwright.

import { chromium } from "playwright-core";

import { run } from "./programs.js";

const QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"];

/** `command` can name a script that runs Chromium. */
export async function startBrowser(t, command = "chromium") {
  const { stdout } = await run("sh", ["-c", 'command -v "$0"', command]);
  const browser = await chromium.launch({ executablePath: stdout.trim(), args: QUIET });
  t.after(() => browser.close());
  return browser;
}

/** A new page, with lists that grow: what it logged, its errors, and every URL that it asked for. */
export async function openPage(t, browser, options) {
  const [page, lines, errors, urls] = [await browser.newPage(options), [], [], []];
  t.after(() => page.close());
  page.setDefaultTimeout(60_000);
  page.on("console", (message) => (message.type() === "error" ? errors : lines).push(message.text()));
  page.on("pageerror", (error) => errors.push(String(error)));
  page.on("request", (request) => urls.push(request.url()));
  page.on("websocket", (socket) => urls.push(socket.url()));
  return { page, lines, errors, urls };
}
