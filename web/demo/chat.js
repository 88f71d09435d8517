// The chat box and its log. Each line that the player sends either comes back or is marked as not sent.

import { create, element, limitBytes } from "./dom.js";
import { MAX_TEXT } from "./protocol.js";
import { colorOf } from "./sprites.js";

/**
 * @import { Chat } from "./protocol.js"
 * @typedef {{text: string, timer: number}} Pending
 */

const LINES = 5;
const DELIVERY_MS = 3000;

export class ChatBox {
  /** Lines that have been sent and have not come back, oldest first. @type {Pending[]} */
  #pending = [];
  #box = element("text", HTMLInputElement);

  /**
   * @param {(text: string) => boolean} send Returns false if there is no connection.
   * @param {() => void} done Called when the player has finished typing.
   */
  constructor(send, done) {
    limitBytes(this.#box, MAX_TEXT);
    element("say", HTMLFormElement).onsubmit = (event) => {
      event.preventDefault();
      const text = this.#box.value.trim();
      if (text && !send(text)) return this.#showFailure(text, "You are not connected.");
      if (text) this.#expect(text);
      this.#box.value = "";
      done();
    };
  }

  focus() {
    this.#box.focus();
  }

  /** @param {Chat} chat @param {boolean} isOwn */
  receive({ author, name, text }, isOwn) {
    const sent = isOwn && this.#pending.find((line) => isEchoOf(line.text, text));
    if (sent) this.#forget(sent);
    const who = create("b", name);
    who.style.color = colorOf(author);
    append(create("li", who, create("span", text)));
  }

  /** Reports that the filter has dropped the newest line. @param {string} why */
  refuse(why) {
    const line = this.#pending.at(-1);
    if (line) this.#fail(line, why);
  }

  /** @param {string} text */
  #expect(text) {
    /** @type {Pending} */
    const line = { text, timer: setTimeout(() => this.#fail(line, "It seems to be lost."), DELIVERY_MS) };
    this.#pending.push(line);
  }

  /** @param {Pending} line @param {string} why */
  #fail(line, why) {
    this.#forget(line);
    this.#showFailure(line.text, why);
    this.#box.value ||= line.text;
  }

  /** @param {Pending} line */
  #forget(line) {
    clearTimeout(line.timer);
    this.#pending = this.#pending.filter((other) => other !== line);
  }

  /** @param {string} text @param {string} why */
  #showFailure(text, why) {
    append(Object.assign(create("li", create("b", `Not sent. ${why}`), create("s", text)), { className: "failed" }));
  }
}

/** Whether `heard` is `said`, apart from what the filter has masked. @param {string} said @param {string} heard */
const isEchoOf = (said, heard) =>
  said.length === heard.length && heard.split("").every((unit, at) => unit === "*" || unit === said[at]);

/** @param {HTMLElement} line */
function append(line) {
  const log = element("chat", HTMLElement);
  log.append(line);
  if (log.children.length > LINES) log.firstElementChild?.remove();
}
