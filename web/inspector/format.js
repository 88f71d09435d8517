// Formats numbers and times for display. Times are local.

import { now } from "./api.js";

/** @import { Session, Side } from "./types.js" */

/** @type {Side[]} */
export const SIDES = ["client", "server"];
const UNKNOWN = "–";
const GROUPED = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @param {number} value */
export const count = (value) => GROUPED.format(value);

/** Shows one decimal for values under 10. @param {number} value */
export const figure = (value) => (value > 0 && value < 9.95 ? value.toFixed(1) : count(value));

/** @param {number | null} seconds */
export const millis = (seconds) => (seconds === null ? UNKNOWN : seconds < 1 ? `${figure(seconds * 1000)} ms` : `${figure(seconds)} s`);

/** @param {number | null} share */
export const percent = (share) => (share === null ? UNKNOWN : `${figure(share * 100)}%`);

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return power ? `${figure(bytes / 1024 ** power)} ${"KMGT"[power - 1]}iB` : `${count(bytes)} B`;
}

/** @param {number} seconds */
export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const [days, hours, minutes] = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60].map(Math.floor);
  if (days) return `${days}d ${hours}h`;
  if (hours) return `${hours}h ${minutes}m`;
  return minutes ? `${minutes}m ${whole % 60}s` : `${whole}s`;
}

/** As in 2026-03-01T21:14:07.250. @param {string | number} time */
export function local(time) {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, -1);
}

/** @param {string | number} time */
export const clock = (time) => local(time).slice(11, 19);

/** With the date, unless that is today. @param {string | number} time */
export function moment(time) {
  const day = local(time).slice(0, 10);
  return local(Date.now()).startsWith(day) ? clock(time) : `${day} ${clock(time)}`;
}

/** @param {Session} session */
export const age = ({ opened, closed }) => duration(((closed ? Date.parse(closed) : now()) - Date.parse(opened)) / 1000);

/** @type {(poor: number, bad: number) => (value: number | null) => string} */
const grade = (poor, bad) => (value) => (!value ? "dim" : value >= bad ? "grade bad" : value >= poor ? "grade poor" : "");
export const pingGrade = grade(0.1, 0.2);
export const lossGrade = grade(0.01, 0.05);
