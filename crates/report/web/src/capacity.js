// A capacity search: the figure that binds against the offered load, with the target, the capacity and its interval.

import { HOLLOW_MEANS } from "./curves.js";
import { el } from "./dom.js";
import { ms, number, percent } from "./format.js";
import { CHOSEN_RADIUS, pointChart } from "./points.js";
import { colour, font, tint } from "./theme.js";

/** @import { CapacityChart, Tip, View } from "./types" */

/** Trials beyond this many times the interval's upper end would squeeze those near the limit together. */
const MAX_LOAD_FACTOR = 2.5;

/**
 * @param {uPlot} plot
 * @param {CapacityChart} capacity
 * @param {string} targetLabel
 * @param {string} fill
 */
function paintLimits(plot, { limit, value, low, high }, targetLabel, fill) {
  const { ctx, bbox } = plot;
  const px = devicePixelRatio;
  const xOf = (/** @type {number} */ load) => plot.valToPos(load, "x", true);
  ctx.font = font(11 * px);
  ctx.textBaseline = "bottom";
  if (value !== null && low !== null) {
    ctx.fillStyle = tint(fill, 0.12);
    ctx.fillRect(
      xOf(low),
      bbox.top,
      (high === null ? bbox.left + bbox.width : xOf(high)) - xOf(low),
      bbox.height,
    );
    ctx.fillStyle = fill;
    ctx.fillRect(xOf(value) - px, bbox.top, 2 * px, bbox.height);
    ctx.textAlign = "right";
    ctx.fillText(
      `${high === null ? "at least" : "capacity"} ${number(value)}`,
      xOf(low) - 5 * px,
      bbox.top + 14 * px,
    );
  }
  const y = plot.valToPos(limit, "y", true);
  ctx.fillStyle = colour("bad");
  ctx.fillRect(bbox.left, y, bbox.width, px);
  ctx.textAlign = "left";
  ctx.fillText(targetLabel, bbox.left + 5 * px, y - 3 * px);
}

/**
 * @param {CapacityChart} capacity
 * @param {number} run Its index.
 * @param {View} view
 */
export function capacityChart(capacity, run, { stages, chosen, colourOf }) {
  const { figure, unit, limit, load_unit, low, high, trials } = capacity;
  const format = unit === "ms" ? ms : percent;
  const near = trials.filter(([, offered]) => offered <= (high ?? Infinity) * MAX_LOAD_FACTOR);
  const points = near.flatMap(([index, offered, value]) => {
    const stage = stages.find((stage) => stage.run === run && stage.index === index);
    if (!stage) return [];
    /** @type {Tip} */
    const tip = {
      title: `${number(offered)} ${load_unit}: ${stage.met ? "met" : "missed"}`,
      rows: [[colourOf(stage), figure, value === null ? "too many failed" : format(value)]],
    };
    const radius = stage === chosen ? CHOSEN_RADIUS : 4;
    return { x: offered, y: value ?? Infinity, colour: colourOf(stage), hollow: !stage.met, radius, tip };
  });
  const fill = points[0]?.colour;
  if (!fill) return [];
  const notes = [
    "Each point is a trial, and the band is the interval of the capacity.",
    HOLLOW_MEANS,
    points.some(({ y }) => !isFinite(y)) && "One at the top edge had too many failures to have this figure.",
    near.length < trials.length && "Trials far above the limit are only in the table.",
  ];
  const drawn = pointChart({
    title: `${figure} against the offered load`,
    points,
    keys: [
      { name: "trials", colour: fill },
      { name: "target", colour: colour("bad") },
      { name: "interval of the capacity", colour: tint(fill, 0.25) },
    ],
    height: 300,
    x: { format: number, label: `offered ${load_unit}`, includes: [low, high] },
    y: { format, mayBeLogarithmic: true, includes: [limit] },
    under: (plot) => paintLimits(plot, capacity, `target ${format(limit)}`, fill),
  });
  return [drawn, el("p", "faint", notes.filter(Boolean).join(" "))];
}
