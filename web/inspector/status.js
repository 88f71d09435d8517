// Status messages: the error banner, temporary notices, dialogs and the token prompt.

import { explain, hasToken, setToken } from "./api.js";
import { element, part, patch } from "./dom.js";

const NOTICE_MS = 6000;
let noticeTimer = 0;
/** @type {Map<object, string>} */
const errors = new Map();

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

/** Runs a button's action, and shows the result. @param {() => Promise<unknown>} action @param {string} done */
export const attempt = (action, done) =>
  action().then(
    () => notify(done),
    (error) => notify(explain(error), true),
  );

/**
 * Returns a function that opens the dialog. If `submit` fails, the dialog stays open and shows the error.
 * @param {string} name @param {() => void} refresh @param {(form: FormData) => Promise<string>} submit
 */
export function dialog(name, refresh, submit) {
  const [box, form] = [element(`${name}-dialog`, HTMLDialogElement), element(`${name}-form`, HTMLFormElement)];
  const [problem] = form.getElementsByClassName("problem");
  form.onreset = () => box.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      notify(await submit(new FormData(form)));
      box.close();
      refresh();
    } catch (error) {
      patch(problem, explain(error));
    }
  };
  return () => {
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
