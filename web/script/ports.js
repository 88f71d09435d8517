// The ports that a page has bound in its room.

/** @import { Bytes } from "./common.js" */
/** @import { Endpoint } from "./ipv4.js" */
/** @import { SocketEvents } from "./sockets.js" */

/** @typedef {{ send(data: Bytes): void, close(): void, readonly queuedBytes: number }} Stream */
/** @typedef {SocketEvents & { unreadBytes?(): number }} StreamEvents `unreadBytes` holds back a sender in the same page. */

/**
 * @typedef {object} Binding
 * @property {"udp" | "tcp"} protocol
 * @property {number} port 0 asks for a free one.
 * @property {boolean} [isLoopback] It is bound to 127.0.0.1, so the room cannot reach it.
 * @property {boolean} [isShared] It has `SO_REUSEADDR`.
 * @property {boolean} [isIpv6] A room has only IPv4, so this gives way to an IPv4 socket on its port.
 * @property {(data: Bytes, from: Endpoint) => void} [received]
 * @property {(from: Endpoint, open: (events: StreamEvents) => Stream) => void} [accepted]
 */

const MAX_PORTS = 64;
const [FIRST_EPHEMERAL, EPHEMERAL_PORTS] = [49152, 16384];

export class Ports {
  hasBeenUsed = false;
  /** The latest comes first. @type {Binding[]} */
  #bindings = [];
  #changed;
  #lastEphemeral = Math.floor(Math.random() * EPHEMERAL_PORTS);

  /** @param {() => void} changed Called when `encode` may give something new. */
  constructor(changed) {
    this.#changed = changed;
  }

  /** @param {Binding} binding @returns {"EADDRINUSE" | "ENOBUFS" | undefined} */
  bind(binding) {
    if (this.#bindings.length === MAX_PORTS) return "ENOBUFS";
    binding.port ||= this.free(binding.protocol);
    const mayShare = (/** @type {Binding} */ other) =>
      Boolean(other.isIpv6) !== Boolean(binding.isIpv6) || (binding.protocol === "udp" && other.isShared && binding.isShared);
    if (!this.#at(binding.protocol, binding.port).every(mayShare)) return "EADDRINUSE";
    this.#bindings.unshift(binding);
    this.hasBeenUsed = true;
    this.#changed();
  }

  /** @param {Binding} binding @param {Binding["accepted"]} accepted */
  listen(binding, accepted) {
    binding.accepted = accepted;
    this.#changed();
  }

  /** @param {Binding} binding */
  unbind(binding) {
    this.#bindings = this.#bindings.filter((other) => other !== binding);
    this.#changed();
  }

  /** @param {Binding["protocol"]} protocol */
  free(protocol) {
    do this.#lastEphemeral = (this.#lastEphemeral + 1) % EPHEMERAL_PORTS;
    while (this.#at(protocol, FIRST_EPHEMERAL + this.#lastEphemeral).length > 0);
    return FIRST_EPHEMERAL + this.#lastEphemeral;
  }

  /** Those that take what comes to a port, the latest first. @param {Binding["protocol"]} protocol @param {number} port @param {boolean} isByLoopback */
  receivers(protocol, port, isByLoopback) {
    const all = this.#at(protocol, port).filter((it) => (it.received ?? it.accepted) && (isByLoopback || !it.isLoopback));
    return all.some((it) => !it.isIpv6) ? all.filter((it) => !it.isIpv6) : all;
  }

  /** The body of a `PORTS` frame. */
  encode() {
    const open = this.#bindings.filter((it) => (it.received ?? it.accepted) && !it.isLoopback);
    return Uint8Array.from(open.flatMap(({ protocol, port }) => [Number(protocol === "tcp"), port >> 8, port]));
  }

  /** @param {Binding["protocol"]} protocol @param {number} port */
  #at(protocol, port) {
    return this.#bindings.filter((it) => it.protocol === protocol && it.port === port);
  }
}
