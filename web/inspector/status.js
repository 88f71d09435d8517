// Status messages: the error banner, temporary notices, dialogs and the token prompt.

import { explain, hasToken, setToken } from "./api.js";
import { element, part, patch, span } from "./dom.js";

const NOTICE_MS = 6000;
/** An action that takes longer than this says that it is waiting. */
const SLOW_MS = 300;
const WAITING = "Waiting for the proxy…";
let noticeTimer = 0;
let hasClickActed = false;
/** The buttons' actions that are under way, by the text that will announce them. @type {Set<string>} */
const pending = new Set();
/** @type {Map<object, string>} */
const errors = new Map();

// The second half of a double click would repeat an action, undo it, or hit whatever has taken its button's place.
addEventListener(
  "click",
  (event) => {
    hasClickActed &&= event.detail > 1;
    if (!hasClickActed) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

/** Shows why `source` is stale or, without a cause, clears that. @param {object} source @param {string} [cause] */
export function banner(source, cause) {
  if (cause) errors.set(source, cause);
  else errors.delete(source);
  const [first] = errors.values();
  patch(part("banner"), first && `${first.replace(/\.$/, "")}. What you see may be out of date. Trying again…`);
}

/** @param {string} text */
export function notify(text, failed = false) {
  const notice = part("notice");
  patch(notice, text);
  notice.classList.toggle("failed", failed);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => patch(notice), NOTICE_MS);
}

/** Runs what the user has asked for, and calls `onSlow` if it takes a while. @type {<T>(action: () => Promise<T>, onSlow: () => void) => Promise<T>} */
const perform = async (action, onSlow) => {
  hasClickActed = true;
  const timer = setTimeout(onSlow, SLOW_MS);
  try {
    return await action();
  } finally {
    clearTimeout(timer);
  }
};

/**
 * Runs a button's action unless it is under way, and shows the result.
 * @param {() => Promise<unknown>} action @param {string} done The notice, unless the action returns a text of its own.
 */
export async function attempt(action, done) {
  if (pending.has(done)) return;
  pending.add(done);
  try {
    const result = await perform(action, () => {
      notify(WAITING);
      clearTimeout(noticeTimer);
    });
    notify(typeof result === "string" ? result : done);
  } catch (error) {
    notify(explain(error), true);
  }
  pending.delete(done);
}

/** Calls `submit` for one submission at a time, and shows in the form that it waits or why it failed. @param {HTMLFormElement} form @param {() => Promise<void>} submit */
export function onSubmit(form, submit) {
  const [problem] = form.getElementsByClassName("problem");
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    try {
      await perform(submit, () => patch(problem, span("dim", WAITING)));
      patch(problem);
    } catch (error) {
      patch(problem, explain(error));
      // A dialog covers the notice, so the notice is used only once the dialog has gone.
      if (!form.closest("dialog")?.open || !form.isConnected) notify(explain(error), true);
    }
    form.ariaBusy = null;
  };
}

/**
 * Returns a function that opens the dialog. If `submit` fails, the dialog stays open and shows the error.
 * @param {string} name @param {() => void} refresh @param {(form: FormData) => Promise<string>} submit
 */
export function dialog(name, refresh, submit) {
  const [box, form] = [element(`${name}-dialog`, HTMLDialogElement), element(`${name}-form`, HTMLFormElement)];
  const [problem] = form.getElementsByClassName("problem");
  form.onreset = () => box.close();
  onSubmit(form, async () => {
    notify(await submit(new FormData(form)));
    box.close();
    refresh();
  });
  return () => {
    hasClickActed = true;
    form.reset();
    patch(problem);
    box.showModal();
  };
}

/** Resolves when the prompt has closed, with a new token or without. */
export function askForToken() {
  const [dialog, input] = [element("token-dialog", HTMLDialogElement), element("token", HTMLInputElement)];
  patch(part("token-problem"), hasToken() && "The proxy refused that token.");
  part("token-form").onsubmit = (event) => {
    event.preventDefault();
    setToken(input.value);
    input.value = "";
    dialog.close();
  };
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}
