// Polling. Requests run one at a time, stop with their view, and pause while the tab is hidden.

import { explain, hasStatus } from "./api.js";
import { askForToken, banner } from "./status.js";

const RETRY_MS = 2000;

/** @type {Promise<unknown>} */
let queue = Promise.resolve();

/**
 * Runs `task` now, and again `pause` ms after each run. Returns a function that runs it again at once.
 * @param {AbortSignal} signal @param {number} pause @param {() => Promise<void>} task
 */
export function poll(signal, pause, task) {
  let [timer, queued] = [0, false];

  async function run() {
    queued = false;
    if (signal.aborted || document.hidden) return;
    let wait = pause;
    try {
      await task();
      banner(task);
    } catch (error) {
      if (signal.aborted) return;
      if (hasStatus(error, 401)) {
        await askForToken();
        wait = 0;
      } else {
        banner(task, explain(error));
        wait = RETRY_MS;
      }
    }
    clearTimeout(timer);
    timer = setTimeout(refresh, wait);
  }

  function refresh() {
    clearTimeout(timer);
    if (!queued) queue = queue.then(run);
    queued = true;
  }

  document.addEventListener("visibilitychange", refresh, { signal });
  signal.addEventListener("abort", () => banner(task));
  refresh();
  return refresh;
}
