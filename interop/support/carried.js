// A route that filters chat lines inside a carrier's packets. A line is `C` and its text.

import { writeFileSync } from "node:fs";
import { join } from "node:path";

import { fixture, scratch } from "./programs.js";
import { startProxy } from "./proxy.js";

export const SENT = ["Cfirst", "Coh darn", "Cspam", "Clast"];
export const RECEIVED = ["Cfirst", "Coh [removed]", "", "Clast"];

/** From UDP port 7778 to 7777. */
export function startChatFilter(t, carrier) {
  const decoder = join(scratch(), "chat.json");
  const messages = { Chat: { id: 0x43, fields: [{ text: { type: "string", length: "rest" } }] } };
  writeFileSync(decoder, JSON.stringify({ protocol: "chat", carrier, message: { id: "u8" }, messages }));
  const scripts = [{ file: fixture("carried-chat.lua"), from: "client" }];
  return startProxy(t, { game: { listen: "udp://127.0.0.1:7778", upstream: "udp://127.0.0.1:7777", decoder, scripts } });
}
