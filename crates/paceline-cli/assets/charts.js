// Recent history, of all upstreams or of one.

import { element, number, percent } from "./text.js";

const HEIGHT = 170;
/** The time axis starts this many seconds wide, and grows with the history. */
const LEAST_SPAN = 30;
/** Samples further apart than this many seconds have a gap between them. */
const GAP = 4;
const DASHED = [5, 4];
const ALL = "All upstreams";
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/**
 * @typedef {object} Series
 * @property {string} label
 * @property {string} color The name of a CSS variable.
 * @property {(figures: Figures) => number | null} read
 * @property {number[]} [dash]
 */

const choice = /** @type {HTMLSelectElement} */ (element("charted"));
/** @type {Sample[]} */
let samples = [];
/** @type {Pick<Live, "now" | "threshold">} */
let latest = { now: 0, threshold: 0 };

const charts = [
  chart("backoff-chart", percent, [
    { label: "warning", color: "--muted", read: () => latest.threshold, dash: DASHED },
    { label: "paced", color: "--blue", read: (it) => (it.clients ? it.paced / it.clients : null) },
    { label: "backoff", color: "--red", read: (it) => it.backoff_share },
  ]),
  chart("rate-chart", number, [
    { label: "sent", color: "--blue", read: (it) => it.sends_per_second },
    { label: "retries", color: "--red", read: (it) => it.retries_per_second },
    { label: "allowed", color: "--green", read: (it) => it.allowed_per_second, dash: DASHED },
  ]),
  chart("queue-chart", number, [
    { label: "queued", color: "--amber", read: (it) => it.queued },
    { label: "in flight", color: "--blue", read: (it) => it.in_flight },
  ]),
];

choice.addEventListener("change", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

/**
 * @param {Sample[]} history
 * @param {Live} live
 */
export function showHistory(history, live) {
  samples = history;
  latest = live;
  offer([...new Set(history.flatMap(({ upstreams }) => upstreams.map(([name]) => name)))].sort());
  draw();
}

/** @param {string[]} names */
function offer(names) {
  const options = [new Option(ALL, ""), ...names.map((name) => new Option(name, name))];
  const isSame = options.every(({ value }, index) => choice.options[index]?.value === value);
  if (isSame && options.length === choice.length) return;
  const chosen = choice.value;
  choice.replaceChildren(...options);
  choice.value = names.includes(chosen) ? chosen : "";
}

function draw() {
  /** @type {[number, Figures | undefined][]} */
  const points = [];
  for (const { at, total, upstreams } of samples) {
    const before = points.at(-1)?.[0] ?? at;
    if (at - before > GAP) points.push([before + 1, undefined]);
    points.push([at, choice.value ? upstreams.find(([name]) => name === choice.value)?.[1] : total]);
  }
  for (const { plot, series } of charts) {
    const lines = series.map(({ read }) => points.map(([, it]) => (it ? read(it) : null)));
    plot.setData([points.map(([at]) => at), ...lines]);
  }
}

/**
 * @param {string} id
 * @param {typeof number} format
 * @param {Series[]} series
 */
function chart(id, format, series) {
  const box = element(id);
  const axis = { stroke: color("--muted"), ticks: { show: false }, font: "11px system-ui" };
  const grid = { stroke: color("--rule"), width: 1 };
  /** @type {import("uplot").Options} */
  const options = {
    width: box.clientWidth,
    height: HEIGHT,
    padding: [12, 24, 0, 0],
    cursor: { y: false, drag: { x: false }, sync: { key: "history" } },
    legend: { markers: { width: 1, stroke: () => "transparent", fill: (_, line) => `var(${series[line - 1]?.color})` } },
    scales: {
      x: { range: (_, first) => [Math.min(first ?? Infinity, latest.now - LEAST_SPAN), latest.now] },
      y: { range: (_, __, top) => [0, format === percent ? 1 : Math.max(top * 1.1, 1)] },
    },
    axes: [
      { ...axis, grid, size: 26, space: 70, values: (_, times) => times.map(clock) },
      { ...axis, grid, size: 46, values: (_, values) => values.map(format) },
    ],
    series: [
      {},
      ...series.map((it, line) => ({
        label: it.label,
        stroke: color(it.color),
        dash: it.dash,
        width: it.dash ? 1.25 : 2,
        points: { show: false },
        /** @type {import("uplot").Series.Value} The value under the pointer, else the newest. */
        value: ({ data }, _, __, index) => format(data[line + 1]?.[index ?? data[0].length - 1] ?? null),
      })),
    ],
  };
  const plot = new uPlot(options, [[], ...series.map(() => [])], box);
  new ResizeObserver(() => plot.setSize({ width: box.clientWidth, height: HEIGHT })).observe(box);
  return { plot, series };
}

/** @param {number} seconds */
function clock(seconds) {
  return CLOCK.format(seconds * 1000);
}

/**
 * Read at each drawing, so that it follows a change between light and dark.
 * @param {string} variable
 */
function color(variable) {
  return () => getComputedStyle(document.documentElement).getPropertyValue(variable);
}
