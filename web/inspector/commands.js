// The dialog that runs a command of a route's scripts, and shows its result.

import { ApiError, exactIntegers, request } from "./api.js";
import { element, html, part, patch } from "./dom.js";
import { onSubmit } from "./status.js";

/** Returns a function that opens the dialog for a route. */
export function setUpCommands() {
  const [box, form] = [element("command-dialog", HTMLDialogElement), element("command-form", HTMLFormElement)];
  const line = element("command", HTMLInputElement);
  const [result, problem] = [part("command-result"), part("command-problem")];
  let route = "";

  form.onreset = () => box.close();
  onSubmit(form, async () => {
    patch(result);
    const [name, ...args] = words(line.value) ?? [];
    if (!name) throw new ApiError(400, "Write a command, and close each double quote.");
    const response = await request("POST", `routes/${encodeURIComponent(route)}/commands/${encodeURIComponent(name)}`, { body: { args } });
    const text = readable(JSON.parse(await response.text(), exactIntegers).result);
    patch(result, ...text.split("\n").map((row) => html("div", {}, row || " ")));
  });

  return (/** @type {string} */ name) => {
    route = name;
    form.reset();
    patch(result);
    patch(problem);
    patch(part("command-title"), `Run a command on ${route}`);
    box.showModal();
  };
}

/** Splits at spaces, except within double quotes. Returns null if one is left open. @param {string} line */
function words(line) {
  if (line.split('"').length % 2 === 0) return null;
  return [...line.matchAll(/(?:"[^"]*"|[^\s"])+/g)].map(([word]) => word.replaceAll('"', ""));
}

/** @param {unknown} result */
const readable = (result) =>
  typeof result === "object" ? JSON.stringify(result, (_, value) => (typeof value === "bigint" ? String(value) : value), 2) : String(result);
