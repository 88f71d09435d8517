// Peers that run ikcp's own code.

import { join } from "node:path";

import { fixture, inRepository, Program, run, scratch, until } from "./programs.js";

const IKCP = inRepository("interop/.cache/kcp");
const binary = join(scratch(), "kcp-peer");
let build;

/** Starts a peer that sends `messages`, which are buffers. `role` is "listen" or "connect". */
export async function startKcpPeer(t, role, port, messages = []) {
  await (build ??= run("cc", [fixture("kcp-peer.c"), `${IKCP}/ikcp.c`, `-I${IKCP}`, "-o", binary]));
  const peer = new Program(t, binary, [role, String(port), ...messages.map((message) => message.toString("hex"))]);
  await peer.prints(/ready/);
  const received = () => [...peer.output.matchAll(/received (\w*)\n/g)].map(([, hex]) => Buffer.from(hex, "hex"));
  return {
    /** Waits for at least `count` messages, and returns all that have come. */
    receives: (count) => until(`${count} KCP messages`, () => received().length >= count && received()),
  };
}
