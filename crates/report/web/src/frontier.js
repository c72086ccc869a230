// Throughput against the speed that each user sees, for the arms of a comparison.

import { axis, chart, colour, font, fromZero } from "./chart.js";
import { paintCurves, pointNearCursor } from "./curves.js";
import { el } from "./dom.js";
import { number } from "./format.js";

/** @import { Report, Stage } from "./types" */

/**
 * Shades the speeds that miss the target.
 * @param {uPlot} plot
 * @param {number} target
 */
function paintTarget(plot, target) {
  const { ctx, bbox } = plot;
  const px = devicePixelRatio;
  const x = plot.valToPos(target, "x", true);
  ctx.fillStyle = `${colour("bad")}12`;
  ctx.fillRect(bbox.left, bbox.top, x - bbox.left, bbox.height);
  ctx.fillStyle = colour("bad");
  ctx.fillRect(x, bbox.top, px, bbox.height);
  ctx.font = font(11 * px);
  ctx.textAlign = "left";
  ctx.textBaseline = "bottom";
  ctx.fillText(`target, ${number(target)}`, x + 5 * px, bbox.top + bbox.height - 4 * px);
}

/**
 * Nothing for a run without arms.
 * @param {Report["frontier"]} frontier
 * @param {Stage[]} stages
 * @param {(stage: Stage) => string} colourOf
 * @param {Stage} chosen
 */
export function frontierChart(frontier, stages, colourOf, chosen) {
  const points = [...stages]
    .sort((a, b) => (a.level ?? 0) - (b.level ?? 0))
    .flatMap((stage) => (stage.frontier ? [{ stage, x: stage.frontier[0], y: stage.frontier[1] }] : []));
  if (!frontier || points.length === 0) return [];
  const { speed_label, throughput_label, target } = frontier;
  const keys = new Map(
    points.map(({ stage }) => [stage.curve, { name: stage.curve, colour: colourOf(stage) }]),
  );
  const nameOf = keys.size === points.length ? (/** @type {Stage} */ { curve }) => curve : undefined;
  const notes = [
    "Higher and further right is better.",
    !nameOf && "The number by a point is its load.",
    stages.some((stage) => stage.met === false) && "A red ring marks a stage that missed a target.",
  ];
  const figure = chart({
    title: throughput_label,
    keys: [...keys.values()],
    height: 340,
    data: [[0], [null]],
    options: {
      scales: {
        x: { time: false, range: fromZero(Math.max(target ?? 0, ...points.map(({ x }) => x))) },
        y: { range: fromZero(Math.max(...points.map(({ y }) => y))) },
      },
      axes: [
        axis(number, { label: speed_label, size: 24, space: 60 }),
        axis(number, { size: 62, space: 36 }),
      ],
      cursor: { x: false },
    },
    under: (plot) => target !== null && paintTarget(plot, target),
    over: (plot) => paintCurves(plot, points, colourOf, chosen, nameOf),
    tip: (plot) => {
      const point = pointNearCursor(plot, points);
      if (!point) return undefined;
      return {
        title: point.stage.label,
        rows: [
          [colourOf(point.stage), throughput_label, number(point.y)],
          ["", "Tokens/s for each user", number(point.x)],
        ],
      };
    },
  });
  return [el("p", "faint", notes.filter(Boolean).join(" ")), figure];
}
