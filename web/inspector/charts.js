// A session's ping, loss and rate over time, with one cursor for all three.

import { now } from "./api.js";
import { element, html, part, patch, span, svg } from "./dom.js";
import { SIDES, clock, count, figure, millis, moment } from "./format.js";

/**
 * @import { Stats, Sample, Session, Side } from "./types.js"
 * @typedef {{ title: string, unit: string, least: number, silent?: 0, value: (stats: Stats, seconds: number) => number | null }} Measure
 * @typedef {Sample & { start: number, end: number }} Point
 * @typedef {{ side: Side, start: number, end: number }} Gap
 * @typedef {{ start: number, end: number, width: number, points: Point[], gaps: Gap[], at: number, cursor?: Point }} Scene
 */

/**
 * `least` is the lowest top of the scale, so that a calm link looks calm. `silent` is the value between samples, if there is one.
 * @type {Measure[]}
 */
const MEASURES = [
  { title: "Ping", unit: "ms", least: 10, value: ({ rtt }) => (rtt === null ? null : rtt * 1000) },
  { title: "Loss", unit: "%", least: 4, value: ({ loss }) => (loss === null ? null : loss * 100) },
  { title: "Rate", unit: "packets/s", least: 4, silent: 0, value: ({ packets }, seconds) => packets / seconds },
];
const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [128, 36, 6, 8, 20];
const TICK_SECONDS = [5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400];
const SHORTEST_GAP = 0.25;

/**
 * Returns a function that redraws the charts. @param {AbortSignal} signal @param {number} at A minute to mark, or NaN.
 */
export function showCharts(signal, at) {
  const [charts, choice] = [part("charts"), element("span", HTMLSelectElement)];
  /** @type {Point[]} */
  let all = [];
  let [opened, latest, pointer] = [0, 0, NaN];
  /** @type {Scene | undefined} */
  let scene;
  if (at) choice.add(new Option(`Around ${clock(at).slice(0, 5)}`, "around", true, true));

  function draw() {
    if (!opened) return;
    const around = choice.value === "around";
    const last = around ? Math.min(latest, at + 180_000) : latest;
    const start = Math.max(opened, around ? at - 120_000 : last - Number(choice.value) * 1000);
    const end = Math.max(last, start + 10_000);
    const points = all.filter((point) => point.end > start && point.end <= end);
    const time = start + pointer * (end - start);
    const cursor = Number.isNaN(time) ? undefined : (points.find((point) => point.end + (point.end - point.start) / 2 >= time) ?? points.at(-1));
    const columns = getComputedStyle(charts).gridTemplateColumns;
    const drawn = { start, end, width: parseFloat(columns) || 300, points, gaps: gaps(points), at, cursor };
    scene = drawn;
    patch(charts, ...MEASURES.map((measure) => chart(measure, drawn)));
    const waits = cursor && SIDES.map((side) => `${side} ${millis(cursor[side].longest_gap)}`).join(", ");
    patch(part("moment"), cursor && `${moment(cursor.end)} · longest gap: ${waits}`);
  }

  /** @param {number} share How far along the time axis, or NaN for no cursor. */
  function point(share) {
    pointer = Math.min(1, Math.max(0, share));
    draw();
  }

  charts.onpointermove = ({ target, clientX }) => {
    const box = target instanceof Element && target.closest("figure")?.getBoundingClientRect();
    if (box) point((clientX - box.left - LEFT) / (box.width - LEFT - RIGHT));
  };
  charts.onpointerleave = charts.onblur = () => point(NaN);
  charts.onkeydown = ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step && scene) point(Number.isNaN(pointer) ? 1 : pointer + step / Math.max(1, scene.points.length));
  };
  choice.onchange = draw;
  addEventListener("resize", draw, { signal });

  return (/** @type {Session} */ session, /** @type {Sample[]} */ samples) => {
    all = samples.map((sample) => ({ ...sample, start: Date.parse(sample.time) - sample.seconds * 1000, end: Date.parse(sample.time) }));
    opened = Date.parse(session.opened);
    latest = Math.max(all.at(-1)?.end ?? 0, session.closed ? Date.parse(session.closed) : now() - 2000);
    const silence = silentSince(all.at(-1), session.closed ? latest : now(), session);
    all.push(...silence);
    latest = silence[0]?.end ?? latest;
    draw();
  };
}

/**
 * Seconds without packets have no samples, so this makes one up for the time since the last sample.
 * @param {Point | undefined} last @param {number} end @param {Session} session @returns {Point[]}
 */
function silentSince(last, end, { link, closed }) {
  if (!last || end - last.end < 1000 || (!closed && SIDES.some((side) => link[side].silence === 0))) return [];
  /** @param {Side} side @returns {Stats} */
  const nothing = (side) => ({ packets: 0, bytes: 0, dropped: 0, rtt: null, jitter: null, loss: null, longest_gap: link[side].silence });
  return [{ time: new Date(end).toISOString(), seconds: 1, start: end - 1000, end, client: nothing("client"), server: nothing("server") }];
}

/** Finds the gaps that are unusually long for their sender. @param {Point[]} points @returns {Gap[]} */
const gaps = (points) =>
  SIDES.flatMap((side) => {
    const lengths = points.flatMap((point) => (point[side].packets && point[side].longest_gap) || []).sort((a, b) => a - b);
    const unusual = Math.max(SHORTEST_GAP, 3 * (lengths[(lengths.length - 1) >> 1] ?? 0));
    // An ongoing gap appears in each of its samples, and only the last has its full length.
    const latest = points.filter((point) => point[side].packets || point === points.at(-1));
    return latest.flatMap(({ end, [side]: { longest_gap: gap } }) => (gap && gap >= unusual ? [{ side, start: end - gap * 1000, end }] : []));
  });

/** The next round number whose half is round too. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10) * power;
}

/** Round times on the local clock, as many as fit. @param {Scene} scene */
function ticks({ start, end, width }) {
  const least = ((end - start) * 76) / width / 1000;
  const step = (TICK_SECONDS.find((seconds) => seconds >= least) ?? Math.ceil(least / 86400) * 86400) * 1000;
  const zone = new Date(start).getTimezoneOffset() * 60_000;
  const first = Math.ceil((start - zone) / step) * step + zone;
  return Array.from({ length: Math.floor((end - first) / step) + 1 }, (_, index) => {
    const time = first + index * step;
    return { time, label: step < 60_000 ? clock(time) : step < 86_400_000 ? clock(time).slice(0, 5) : moment(time).slice(5, 10) };
  });
}

/** @param {Measure} measure @param {Scene} scene */
function chart({ title, unit, least, silent, value }, scene) {
  const { start, end, width, points, at, cursor } = scene;
  /** @param {Point | undefined} point @param {Side} side */
  const read = (point, side) => (point ? value(point[side], point.seconds) : null);
  const values = points.flatMap((point) => SIDES.flatMap((side) => read(point, side) ?? []));
  const top = roundUp(Math.max(least, ...values));
  const floor = HEIGHT - BOTTOM;
  const x = (/** @type {number} */ time) => Math.round(10 * (LEFT + Math.min(1, Math.max(0, (time - start) / (end - start))) * (width - LEFT - RIGHT))) / 10;
  const y = (/** @type {number} */ amount) => Math.round(10 * (floor - (amount / top) * (floor - TOP))) / 10;
  /** @param {string} kind @param {number} from @param {number} to */
  const band = (kind, from, to) => svg("rect", { class: kind, x: x(from), y: TOP, width: Math.max(2, x(to) - x(from)), height: floor - TOP });

  /** The line breaks where nothing was measured. A lone point is a short dash. @param {Side} side */
  function line(side) {
    const steps = points.map((point, index) => {
      const [amount, before] = [read(point, side), points[index - 1]];
      if (amount === null) return "";
      const [here, follows] = [`${x(point.end)} ${y(amount)}`, read(before, side) !== null];
      if (follows && point.start - before.end < 900) return `L${here}`;
      if (follows && silent !== undefined) return `L${x(Math.min(before.end + 1000, point.start))} ${y(silent)}H${x(point.start)}L${here}`;
      return `M${here}m-2 0h2`;
    });
    return svg("path", { class: `line ${side}`, d: steps.join("") });
  }

  const readings = SIDES.map((side) => ({ side, amount: read(cursor ?? points.at(-1), side) }));
  const grid = [0, top / 2, top].flatMap((amount) => [
    svg("path", { class: "grid", d: `M${LEFT} ${y(amount)}H${width - RIGHT}` }),
    svg("text", { x: LEFT - 7, y: y(amount) + 3.5, "text-anchor": "end" }, amount >= 1000 ? `${amount / 1000}k` : count(amount)),
  ]);
  const times = ticks(scene).flatMap(({ time, label }) => [
    svg("path", { class: "grid", d: `M${x(time)} ${floor}v4` }),
    x(time) + label.length * 3 < width && svg("text", { x: x(time), y: HEIGHT - 4, "text-anchor": "middle" }, label),
  ]);
  const marks = cursor && [
    svg("path", { class: "cursor", d: `M${x(cursor.end)} ${TOP}V${floor}` }),
    ...readings.map(({ side, amount }) => amount !== null && svg("circle", { class: side, cx: x(cursor.end), cy: y(amount), r: 3 })),
  ];
  return html(
    "figure",
    {},
    html("figcaption", {}, html("b", {}, title), span("dim", unit), span("end"), ...readings.map(({ side, amount }) => span(`key ${side}`, amount === null ? "–" : figure(amount)))),
    svg(
      "svg",
      { height: HEIGHT, role: "img", "aria-label": `${title} in ${unit} over time` },
      svg("g", {}, at < end && at + 60_000 > start && band("asked", at, at + 60_000), ...scene.gaps.map((gap) => band("gap", gap.start, gap.end))),
      svg("g", {}, ...grid, ...times),
      line("server"),
      line("client"),
      svg("g", {}, ...(marks ?? [])),
      !values.length && svg("text", { x: (width + LEFT) / 2, y: floor / 2 - 14, "text-anchor": "middle" }, points.length ? "Not measured" : "No samples in this time"),
    ),
  );
}
