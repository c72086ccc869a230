// Throughput against the speed that each user sees, for the arms of a comparison.

import { HOLLOW_MEANS, byLevel, curveKeys, stagePoint } from "./curves.js";
import { el } from "./dom.js";
import { number } from "./format.js";
import { pointChart } from "./points.js";
import { colour, font } from "./theme.js";

/** @import { Report, Tip, View } from "./types" */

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
 * @param {View} view
 */
export function frontierChart(frontier, view) {
  if (!frontier) return [];
  const { speed_label, throughput_label, target } = frontier;
  const keys = curveKeys(view);
  const isNamed = keys.length === view.stages.length;
  const points = byLevel(view.stages).flatMap((stage) => {
    if (!stage.frontier) return [];
    /** @type {Tip["rows"]} */
    const rows = [
      [view.colourOf(stage), throughput_label, number(stage.frontier[1])],
      ["", "Tokens/s for each user", number(stage.frontier[0])],
    ];
    return stagePoint(view, stage, stage.frontier, rows, isNamed ? stage.curve : undefined);
  });
  if (points.length === 0) return [];
  const notes = [
    "Higher and further right is better.",
    !isNamed && "The number by a point is its load.",
    points.some((point) => point.hollow) && HOLLOW_MEANS,
  ];
  const figure = pointChart({
    title: throughput_label,
    points,
    keys,
    height: 340,
    x: { format: number, label: speed_label, includes: [target] },
    y: { format: number },
    under: (plot) => target !== null && paintTarget(plot, target),
  });
  return [figure, el("p", "faint", notes.filter(Boolean).join(" "))];
}
