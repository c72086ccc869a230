// Each figure against the date, with a mark wherever it shifted.

import { axis, chart, fromZero, nearest } from "./chart.js";
import { el } from "./dom.js";
import { ms, number } from "./format.js";
import { colour, font } from "./theme.js";

/** @import { Report, Trend } from "./types" */

const DAY_MS = 86_400_000;

/**
 * Draws each level, and a line with the size of the shift before each but the first.
 * @param {uPlot} plot
 * @param {Trend} trend
 */
function paintLevels(plot, { points, levels }) {
  const { ctx, bbox } = plot;
  const px = devicePixelRatio;
  const xOf = (/** @type {number} */ index) => plot.valToPos(points[index]?.[1] ?? NaN, "x", true);
  ctx.font = font(11 * px);
  ctx.textBaseline = "bottom";
  levels.forEach(({ first, last, median, worse }, index) => {
    ctx.fillStyle = colour("faint");
    ctx.fillRect(xOf(first), plot.valToPos(median, "y", true), xOf(last) - xOf(first), px);
    const before = levels[index - 1];
    if (!before) return;
    const x = (xOf(first - 1) + xOf(first)) / 2;
    const change = Math.round((median / before.median - 1) * 100);
    const isNearEnd = x > bbox.left + 0.85 * bbox.width;
    ctx.fillStyle = colour(worse ? "bad" : "good");
    ctx.fillRect(x, bbox.top, px, bbox.height);
    ctx.textAlign = isNearEnd ? "right" : "left";
    const text = `${change > 0 ? "+" : "−"}${Math.abs(change)}%`;
    ctx.fillText(text, x + (isNearEnd ? -4 : 5) * px, bbox.top + bbox.height - 4 * px);
  });
}

/**
 * @param {Trend} trend
 * @param {Report} report
 */
function trendChart(trend, { runs }) {
  const { label, unit, points } = trend;
  const times = points.map(([, time]) => time);
  const spansDays = (times.at(-1) ?? 0) - (times[0] ?? 0) > 2 * DAY_MS;
  const format = unit === "ms" ? ms : number;
  /** @type {Intl.DateTimeFormatOptions} */
  const tickStyle = spansDays ? { day: "numeric", month: "short" } : { timeStyle: "medium" };
  const tick = (/** @type {number} */ time) => new Date(time).toLocaleString("en-GB", tickStyle);
  const stroke = colour("series-0");
  return chart({
    title: unit === "ms" ? label : `${label}, ${unit}`,
    height: 170,
    data: [times, points.map(([, , value]) => value)],
    options: {
      ms: 1,
      series: [{}, { stroke, width: 1.25, points: { show: true, size: 5, fill: stroke } }],
      scales: { y: { range: (_, __, max) => fromZero(max) } },
      axes: [axis(tick, { space: 80, size: 30 }), axis(format, { size: 62, space: 28 })],
    },
    under: (plot) => paintLevels(plot, trend),
    stops: (plot) => times.map((time) => ({ left: plot.valToPos(time, "x"), top: 0 })),
    tip: (plot) => {
      const cursor = plot.posToVal(plot.cursor.left ?? 0, "x");
      const [run = 0, time = 0, value = NaN] = points[nearest(times, (at) => Math.abs(at - cursor))] ?? [];
      const date = new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
      return { title: runs[run]?.name ?? "", rows: [[stroke, date, format(value)]] };
    },
  });
}

/**
 * The charts of each experiment, under its name.
 * @param {Report} report
 */
export function trendCharts(report) {
  const experiments = [...new Set(report.trends.map((trend) => trend.experiment))];
  return experiments.flatMap((experiment) => {
    const own = report.trends.filter((trend) => trend.experiment === experiment);
    return [
      el("p", "faint", experiment),
      el("div", "grid", ...own.map((trend) => trendChart(trend, report))),
    ];
  });
}
