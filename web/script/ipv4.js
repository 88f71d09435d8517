// IPv4 addresses, as the dotted text that Emscripten and the API use.

/** @typedef {{ host: string, port: number }} Endpoint */

export const [ANY, LOOPBACK] = ["0.0.0.0", "127.0.0.1"];

/** Returns undefined for what is no IPv4 address. @param {string} host */
export function octetsOf(host) {
  const octets = /^\d{1,3}(\.\d{1,3}){3}$/.test(host) ? host.split(".").map(Number) : undefined;
  return octets?.every((octet) => octet <= 255) ? Uint8Array.from(octets) : undefined;
}

/** @param {string} host */
export const isLoopback = (host) => host === "localhost" || (host.startsWith("127.") && Boolean(octetsOf(host)));

/** A room takes a multicast for a broadcast. @param {string} host */
export function isBroadcast(host) {
  const octets = octetsOf(host);
  return octets !== undefined && (octets[3] === 255 || octets[0] >> 4 === 0xe);
}
