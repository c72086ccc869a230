// Latency against throughput: a point for each stage, joined in order of load.

import { legend } from "./chart.js";
import { el } from "./dom.js";
import { ms, number } from "./format.js";
import { CHOSEN_RADIUS, pointChart } from "./points.js";

/** @import { Stage, Tip, View } from "./types" */

/** @type {[key: string, name: string][]} */
const CURVE_METRICS = [
  ["ttft_ms", "First token"],
  ["tpot_ms", "Per token"],
  ["first_audio_ms", "First audio"],
  ["underrun_ms", "Underrun"],
  ["e2e_ms", "End to end"],
];
/**
 * The first of these that a stage has is its throughput. Any other has only its requests.
 * @type {[key: string, unit: string][]}
 */
const RATES = [
  ["audio_seconds_per_s", "seconds of audio a second"],
  ["output_tokens_per_s", "output tokens/s"],
  ["documents_per_s", "documents/s"],
];
export const HOLLOW_MEANS = "A hollow point missed a target.";

/**
 * A stage's point, in its curve's colour and labelled with its load, unless it has a `name`.
 * @param {View} view
 * @param {Stage} stage
 * @param {[x: number, y: number]} place
 * @param {Tip["rows"]} rows
 * @param {string} [name]
 * @returns {import("./points.js").Point}
 */
export function stagePoint({ colourOf, chosen }, stage, [x, y], rows, name) {
  const mark = stage.knee ? "knee" : stage.best ? "best" : "";
  return {
    x,
    y,
    colour: colourOf(stage),
    // A rate and a concurrency have no order between them, so they are not joined.
    line: `${stage.closed_loop} ${stage.curve}`,
    label: [mark, name ?? (stage.level === null ? "" : number(stage.level))].filter(Boolean).join(", "),
    marked: Boolean(mark),
    dashed: stage.predicted,
    hollow: stage.met === false,
    ...(stage === chosen && { radius: CHOSEN_RADIUS }),
    tip: { title: stage.label || stage.load, rows },
  };
}

/** @param {Stage[]} stages */
export function byLevel(stages) {
  return [...stages].sort((a, b) => (a.level ?? 0) - (b.level ?? 0));
}

/** @param {View} view */
export function curveKeys({ stages, colourOf }) {
  return [
    ...new Map(stages.map((stage) => [stage.curve, { name: stage.curve, colour: colourOf(stage) }])).values(),
  ];
}

/**
 * Nothing where fewer than two stages have figures.
 * @param {View} view
 * @param {string} statistic Such as `p50` or `mean`.
 */
export function curveCharts(view, statistic) {
  const { stages, colourOf } = view;
  const isMeasured = (/** @type {[string, string]} */ [key]) => stages.some((stage) => stage.figures[key]);
  const [rate, unit] = RATES.find(isMeasured) ?? ["requests_per_s", "requests/s"];
  const keys = curveKeys(view);
  const charts = CURVE_METRICS.flatMap(([metric, name]) => {
    const title = `${name}, ${statistic}`;
    const points = byLevel(stages).flatMap((stage) => {
      const [x, y] = [stage.figures[rate], stage.figures[`${metric}.${statistic}`]];
      if (x === undefined || y === undefined) return [];
      return stagePoint(
        view,
        stage,
        [x, y],
        [
          [colourOf(stage), title, ms(y)],
          ["", unit, number(x)],
        ],
      );
    });
    const [x, y] = [
      { format: number, label: unit },
      { format: ms, mayBeLogarithmic: true },
    ];
    return points.length < 2 ? [] : [pointChart({ title, points, x, y, keys, hasLegend: false })];
  });
  if (charts.length === 0) return [];
  const missed = stages.some((stage) => stage.met === false) ? ` ${HOLLOW_MEANS}` : "";
  const dashed = stages.some((stage) => stage.predicted) ? " A dashed line is a twin's prediction." : "";
  return [
    keys.length > 1 && legend(keys),
    el("div", "grid thirds", charts),
    el(
      "p",
      "faint",
      `Lower and further right is better. The number by a point is its load.${missed}${dashed}`,
    ),
  ];
}
