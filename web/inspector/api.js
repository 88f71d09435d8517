// Requests to the admin API, and the token that they carry.

const TOKEN_KEY = `tollbridge token ${location.pathname}`;
const TIMEOUT_MS = 10_000;

let skew = 0;

/** The time by the proxy's clock, to about a second. */
export const now = () => Date.now() + skew;

/** An error response from the API. Any other error means that the proxy was not reached. */
export class ApiError extends Error {
  /** @param {number} status @param {string} cause */
  constructor(status, cause) {
    super(cause);
    this.status = status;
  }
}

/** @param {unknown} error @param {number} status */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

/** @param {unknown} error */
export const explain = (error) => (error instanceof ApiError ? error.message : "The proxy does not answer.");

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

/** Replaces characters that a header cannot carry, so that the token is simply rejected. @param {string} token */
export const setToken = (token) => sessionStorage.setItem(TOKEN_KEY, token.trim().replace(/[^ -~]/g, "?"));

/** @param {string} method @param {string} path @param {{ body?: object, signal?: AbortSignal }} options */
export async function request(method, path, { body, signal } = {}) {
  const headers = new Headers();
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN_KEY)}`);
  if (method !== "GET") headers.set("Content-Type", "application/json");
  const response = await fetch(`api/v1/${path}`, { method, headers, body: JSON.stringify(body), signal, cache: "no-store" });
  const ahead = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  skew = Math.abs(ahead) > 2000 ? ahead : 0;
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, error ?? `The answer had status ${response.status}.`);
}

/**
 * Rejects once `signal` has aborted, so that a late answer never reaches a view that is gone.
 * @param {string} path @param {AbortSignal} signal @param {typeof exactIntegers} [reviver]
 */
export async function get(path, signal, reviver) {
  const response = await request("GET", path, { signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]) });
  const text = await response.text();
  signal.throwIfAborted();
  return JSON.parse(text, reviver);
}

/**
 * Parses 64-bit integers exactly. In a browser whose revivers lack the source text, marks them as rounded.
 * @param {string} _key @param {unknown} value @param {{ source: string }} [context]
 */
export function exactIntegers(_key, value, context) {
  if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
  if (!context) return `about ${value}`;
  return /^-?\d+$/.test(context.source) ? BigInt(context.source) : value;
}

/** Downloads with `fetch`, because a plain link could not carry the token. @param {string} path @param {string} name */
export async function download(path, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await request("GET", path)).blob());
  link.download = `${name.replace(/[^\w-]+/g, "-")}.pcapng`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
