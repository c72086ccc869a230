// Latency against throughput: a point for each stage, joined in order of load.

import { axis, chart, colour, font, fromZero, legend, nearest, seriesColour } from "./chart.js";
import { el } from "./dom.js";
import { ms, number } from "./format.js";

/** @import { Stage } from "./types" */
/** @typedef {{stage: Stage, x: number, y: number}} Point */

/** Latencies that span more than this factor get a logarithmic axis. */
const LOG_SCALE_RATIO = 30;
/** With more points than this, only the knee or the best arm gets a label. */
const MAX_LABELLED = 16;
const CURVE_METRICS = [
  ["ttft_ms", "First token"],
  ["tpot_ms", "Per token"],
  ["e2e_ms", "End to end"],
];

/**
 * Powers of ten, and twice and five times those where there is room.
 * @type {(plot: uPlot, axis: number, low: number, high: number) => number[]}
 */
const logTicks = (_plot, _axis, low, high) => {
  const first = Math.floor(Math.log10(low));
  const decades = Array.from({ length: Math.ceil(Math.log10(high)) - first }, (_, n) => 10 ** (first + n));
  const steps = high / low > 1000 ? [1] : [1, 2, 5];
  return decades
    .flatMap((decade) => steps.map((step) => step * decade))
    .filter((at) => at >= low && at <= high);
};

/** @param {Stage} stage */
const levelOf = ({ level }) => (level === null ? "" : number(level));

/**
 * Draws the curves directly. Past saturation one may turn back along x, which a uPlot series cannot do.
 * @param {uPlot} plot
 * @param {Point[]} points
 * @param {(stage: Stage) => string} colourOf
 * @param {Stage} chosen
 * @param {(stage: Stage) => string} [nameOf] The label of a point, by default its load.
 */
export function paintCurves(plot, points, colourOf, chosen, nameOf = levelOf) {
  const { ctx } = plot;
  const px = devicePixelRatio;
  const placed = points.map(({ stage, x, y }) => ({
    stage,
    x: plot.valToPos(x, "x", true),
    y: plot.valToPos(y, "y", true),
  }));
  ctx.lineWidth = 2 * px;
  ctx.setLineDash([]);
  // A rate and a concurrency have no order between them, so they are not joined.
  const lineOf = (/** @type {{stage: Stage}} */ { stage }) => `${stage.closed_loop} ${stage.curve}`;
  for (const line of new Set(points.map(lineOf))) {
    ctx.beginPath();
    for (const { stage, x, y } of placed.filter((point) => lineOf(point) === line)) {
      ctx.strokeStyle = colourOf(stage);
      ctx.lineTo(x, y);
    }
    ctx.stroke();
  }
  for (const { stage, x, y } of [...placed, ...placed.filter((point) => point.stage === chosen)]) {
    ctx.beginPath();
    ctx.arc(x, y, (stage === chosen ? 6.5 : 4) * px, 0, 2 * Math.PI);
    ctx.fillStyle = stage.met === false ? colour("card") : colourOf(stage);
    ctx.strokeStyle = stage.met === false ? colour("bad") : colour("card");
    ctx.fill();
    ctx.stroke();
  }
  ctx.font = font(11 * px);
  ctx.textAlign = "right";
  ctx.textBaseline = "bottom";
  /** @type {{x: number, y: number, width: number}[]} */
  const labelled = [];
  const markOf = (/** @type {Stage} */ { knee, best }) => (knee ? "knee" : best ? "best" : "");
  for (const point of [...placed].sort((a, b) => markOf(b.stage).length - markOf(a.stage).length)) {
    const { stage, x, y } = point;
    const text = [markOf(stage), nameOf(stage)].filter(Boolean).join(", ");
    const width = ctx.measureText(text).width;
    const crowded = labelled.some(
      (other) => x - width < other.x && other.x - other.width < x && Math.abs(other.y - y) < 13 * px,
    );
    if (!text || crowded || (!markOf(stage) && points.length > MAX_LABELLED)) continue;
    labelled.push({ x, y, width });
    ctx.fillStyle = colour(markOf(stage) ? "text" : "faint");
    ctx.fillText(text, Math.max(x - 4 * px, plot.bbox.left + width), y - 6 * px);
  }
}

/**
 * @param {uPlot} plot
 * @param {Point[]} points
 */
export function pointNearCursor(plot, points) {
  const { left = 0, top = 0 } = plot.cursor;
  return points[
    nearest(points, ({ x, y }) => Math.hypot(plot.valToPos(x, "x") - left, plot.valToPos(y, "y") - top))
  ];
}

/**
 * @param {string} title
 * @param {Point[]} points
 * @param {string} unit
 * @param {(stage: Stage) => string} colourOf
 * @param {Stage} chosen
 */
function curveChart(title, points, unit, colourOf, chosen) {
  const latencies = points.map(({ y }) => y);
  const [low, high] = [Math.min(...latencies), Math.max(...latencies)];
  const logarithmic = low > 0 && high / low > LOG_SCALE_RATIO;
  return chart({
    title: logarithmic ? `${title} (log scale)` : title,
    height: 260,
    data: [[0], [null]],
    options: {
      scales: {
        x: { time: false, range: fromZero(Math.max(...points.map(({ x }) => x))) },
        y: logarithmic ? { distr: 3, range: () => [low / 1.6, high * 1.6] } : { range: fromZero(high) },
      },
      axes: [
        axis(number, { label: unit, size: 24, space: 60 }),
        axis(ms, {
          size: 62,
          space: 36,
          ...(logarithmic && { splits: logTicks, filter: (_, ticks) => ticks }),
        }),
      ],
      cursor: { x: false },
    },
    over: (plot) => paintCurves(plot, points, colourOf, chosen),
    tip: (plot) => {
      const point = pointNearCursor(plot, points);
      if (!point) return undefined;
      return {
        title: point.stage.label,
        rows: [
          [colourOf(point.stage), title, ms(point.y)],
          ["", unit, number(point.x)],
        ],
      };
    },
  });
}

/**
 * Nothing where fewer than two stages have figures.
 * @param {Stage[]} stages
 * @param {string} statistic `p50`, `p90`, `p99` or `mean`.
 * @param {(stage: Stage) => string} colourOf
 * @param {Stage} chosen
 */
export function curveCharts(stages, statistic, colourOf, chosen) {
  const byTokens = stages.some((stage) => stage.figures.output_tokens_per_s);
  const [rate, unit] = byTokens
    ? ["output_tokens_per_s", "output tokens/s"]
    : ["requests_per_s", "requests/s"];
  const ordered = [...stages].sort((a, b) => (a.level ?? 0) - (b.level ?? 0));
  const charts = CURVE_METRICS.flatMap(([metric, name]) => {
    const points = ordered.flatMap((stage) => {
      const [x, y] = [stage.figures[rate], stage.figures[`${metric}.${statistic}`]];
      return x === undefined || y === undefined ? [] : [{ stage, x, y }];
    });
    return points.length < 2 ? [] : [curveChart(`${name}, ${statistic}`, points, unit, colourOf, chosen)];
  });
  if (charts.length === 0) return [];
  const keys = new Map(stages.map((stage) => [stage.curve, { name: stage.curve, colour: colourOf(stage) }]));
  const missed = stages.some((stage) => stage.met === false)
    ? " A red ring marks a stage that missed a target."
    : "";
  return [
    el("p", "faint", `Lower and further right is better. The number by a point is its load.${missed}`),
    keys.size > 1 && legend([...keys.values()]),
    el("div", "grid thirds", charts),
  ];
}

/**
 * One colour for each curve, which it keeps whatever is filtered out.
 * @param {Stage[]} stages
 * @returns {(stage: Stage) => string}
 */
export function curveColours(stages) {
  const curves = [...new Set(stages.map((stage) => stage.curve))];
  return (stage) => seriesColour(curves.indexOf(stage.curve));
}
