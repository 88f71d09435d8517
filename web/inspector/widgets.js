// Small pieces that views are made of.

import { html, span, svg } from "./dom.js";
import { count } from "./format.js";

/** @import { Session } from "./types.js" */

/** Counts by reason, the largest first. @param {string} title @param {{ reason: string, count: number, note?: string }[]} counts */
export function tally(title, counts) {
  const sorted = counts.filter(({ count }) => count).sort((a, b) => b.count - a.count);
  const rows = sorted.map((row) =>
    html("p", { class: "tally" }, html("code", {}, row.reason), span("dim", row.note), html("b", {}, count(row.count))),
  );
  return html("div", { "data-key": title }, html("h3", {}, title), ...rows, !rows.length && span("dim", "None"));
}

/** The newest value is at the right edge. @param {number[]} values */
export function sparkline(values) {
  const steps = Math.max(10, values.length - 1);
  const [top, first] = [Math.max(1, ...values) * 1.15, steps + 1 - values.length];
  const line = values.map((value, index) => `${first + index},${(100 - (100 * value) / top).toFixed(1)}`).join(" ");
  return svg(
    "svg",
    { class: "sparkline", viewBox: `0 0 ${steps} 100`, preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polygon", { points: `${first},100 ${line} ${steps},100` }),
    svg("polyline", { points: line }),
  );
}

/** Badges for a session that is closed, provisional, not playing or impaired. @param {Session} session */
export const badges = ({ closed, reason, provisional, player, impair }) => [
  closed !== null && span("chip closed", reason ?? "closed"),
  closed === null && provisional && html("span", { class: "chip", title: "The client has not yet proved its address" }, "provisional"),
  closed === null && !provisional && !player && html("span", { class: "chip", title: "The client has sent its server nothing but queries" }, "not playing"),
  closed === null && impair && span("chip poor", "impaired"),
];
