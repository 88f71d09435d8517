// Keeps a game running in a hidden tab while others are in its room. A browser stops such a tab's animation
// frames and slows its timers to one a second or less, but it leaves a worker's timers alone.

import { guarded, ignore, now } from "./common.js";
/** @import { Room } from "./room.js" */

const PULSE_MS = 4;
const FRAME_MS = 1000 / 60;
const NativeWorker = self.Worker;
/** @type {string | undefined} */
let pulseUrl;

/** @typedef {{ due: number, run(): void }} Scheduled */

/** @param {Room} room */
export function keepRunningWhenHidden(room) {
  const [timers, frames] = [wrapTimers(), wrapFrames()];
  let nextFrame = 0;
  const pulse = () => {
    timers.run();
    if (now() < nextFrame) return;
    nextFrame = Math.max(nextFrame + FRAME_MS, now());
    frames.run();
  };

  /** @type {Worker | undefined} */
  let worker;
  let hasOtherMembers = false;
  const update = () => {
    if (document.hidden && hasOtherMembers) return void (worker ??= startPulse(pulse));
    worker?.terminate();
    worker = undefined;
  };
  const changed = () => {
    hasOtherMembers = room.members.length > 1;
    update();
  };
  document.addEventListener("visibilitychange", update);
  // A page that has lost its room keeps running, as it needs its timers to get back in.
  room.observers.push({ changed, left: ignore });
  // Some browsers put a hidden tab to sleep altogether, unless it holds a lock.
  navigator.locks?.request("tollbridge", { mode: "shared" }, () => new Promise(ignore)).catch(ignore);
}

/** The worker sends one pulse for each request, so none pile up behind a slow frame. @param {() => void} pulse */
function startPulse(pulse) {
  const source = `(onmessage = () => setTimeout(() => postMessage(0), ${PULSE_MS}))();`;
  const worker = new NativeWorker((pulseUrl ??= URL.createObjectURL(new Blob([source], { type: "text/javascript" }))));
  worker.onmessage = () => {
    worker.postMessage(0);
    pulse();
  };
  worker.onerror = () => console.warn("tollbridge: the game will stall while this tab is hidden. Allow `worker-src blob:` in the page's Content-Security-Policy");
  return worker;
}

/** Each timer stays the browser's own, and whichever comes first runs it: the browser or a pulse. */
function wrapTimers() {
  const native = { setTimeout, setInterval, clearTimeout };
  /** @type {Map<number, Scheduled>} */
  const scheduled = new Map();
  const wrap = (/** @type {typeof setTimeout} */ set, /** @type {boolean} */ repeats) =>
    (/** @type {TimerHandler} */ handler, delay = 0, /** @type {unknown[]} */ ...args) => {
      if (typeof handler !== "function") return set(handler, delay);
      // This is how the browser reads it.
      const wait = Math.max(delay | 0, 0);
      const timer = {
        due: now() + wait,
        run() {
          if (repeats) timer.due = Math.min(Math.max(timer.due + wait, now()), now() + wait);
          else clear(id);
          handler.apply(self, args);
        },
      };
      // The browser's late turn of an interval is left out if a pulse has taken it.
      const id = set(() => (!repeats || !document.hidden || now() >= timer.due - PULSE_MS) && timer.run(), wait);
      scheduled.set(id, timer);
      return id;
    };
  const clear = (/** @type {number | undefined} */ id) => {
    scheduled.delete(Number(id));
    native.clearTimeout.call(self, id);
  };
  Object.assign(self, { setTimeout: wrap(native.setTimeout, false), setInterval: wrap(native.setInterval, true), clearTimeout: clear, clearInterval: clear });
  return {
    run() {
      const due = [...scheduled].filter(([, timer]) => timer.due <= now()).sort(([, a], [, b]) => a.due - b.due);
      for (const [id, timer] of due) if (scheduled.has(id)) guarded(timer.run);
    },
  };
}

function wrapFrames() {
  const native = { request: requestAnimationFrame.bind(self), cancel: cancelAnimationFrame.bind(self) };
  /** @type {Map<number, FrameRequestCallback>} */
  const requested = new Map();
  self.requestAnimationFrame = (callback) => {
    const id = native.request((time) => requested.delete(id) && callback(time));
    requested.set(id, callback);
    return id;
  };
  self.cancelAnimationFrame = (id) => {
    requested.delete(id);
    native.cancel(id);
  };
  return {
    run() {
      const time = now();
      for (const [id, callback] of [...requested]) {
        native.cancel(id);
        if (requested.delete(id)) guarded(() => callback(time));
      }
    },
  };
}
