// Charts whose points are drawn directly, as a uPlot series can neither turn back along x nor label its points.

import { axis, chart, fromZero, nearest } from "./chart.js";
import { colour, font } from "./theme.js";

/** @import { Format, Key, Tip } from "./types" */

/**
 * @typedef {object} Point
 * @property {number} x
 * @property {number} y Infinite for a point beyond the top.
 * @property {string} colour
 * @property {Tip} tip
 * @property {string} [line] Points of one line are joined, in their order.
 * @property {boolean} [dashed] Its line is.
 * @property {string} [label]
 * @property {boolean} [marked] Its label is placed first, and in full colour.
 * @property {boolean} [hollow]
 * @property {number} [radius]
 */

/** Values that span more than this factor get a logarithmic axis, where one is allowed. */
const LOG_SCALE_RATIO = 30;
const LABEL_HEIGHT = 12;
export const CHOSEN_RADIUS = 6.5;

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

/**
 * @typedef {object} PointAxis
 * @property {Format} format
 * @property {string} [label]
 * @property {boolean} [mayBeLogarithmic]
 * @property {(number | null)[]} [includes] Further values that must be in view.
 */

/**
 * @param {PointAxis} spec
 * @param {number[]} values
 * @param {uPlot.Axis} more
 */
function scaleAndAxis({ format, label, mayBeLogarithmic, includes = [] }, values, more) {
  const all = [...values, ...includes].flatMap((value) => (value !== null && isFinite(value) ? [value] : []));
  const [low, high] = [Math.min(...all), Math.max(...all)];
  const isLogarithmic = Boolean(mayBeLogarithmic) && low > 0 && high / low > LOG_SCALE_RATIO;
  /** @type {uPlot.Scale} */
  const scale = isLogarithmic
    ? { distr: 3, range: () => [low / 1.6, high * 1.6] }
    : { range: fromZero(high) };
  const ticks = isLogarithmic && {
    splits: logTicks,
    filter: (/** @type {uPlot} */ _, /** @type {number[]} */ all) => all,
  };
  const named = label && { label: isLogarithmic ? `${label} (log scale)` : label };
  return {
    scale: { time: false, ...scale },
    axis: axis(format, { ...more, ...ticks, ...named }),
    isLogarithmic,
  };
}

/**
 * @param {uPlot} plot
 * @param {Point} point
 * @param {boolean} inCanvasPixels
 */
function placeOf(plot, { x, y }, inCanvasPixels) {
  const top = isFinite(y) ? y : (plot.scales.y?.max ?? 0);
  return { left: plot.valToPos(x, "x", inCanvasPixels), top: plot.valToPos(top, "y", inCanvasPixels) };
}

/**
 * @param {uPlot} plot
 * @param {Point[]} points
 */
function paintPoints(plot, points) {
  const { ctx } = plot;
  const px = devicePixelRatio;
  const placed = points.map((point) => ({ ...point, ...placeOf(plot, point, true) }));
  ctx.lineWidth = 2 * px;
  for (const line of new Set(points.flatMap(({ line }) => line ?? []))) {
    ctx.beginPath();
    for (const point of placed.filter((point) => point.line === line)) {
      ctx.strokeStyle = point.colour;
      ctx.setLineDash(point.dashed ? [5 * px, 4 * px] : []);
      ctx.lineTo(point.left, point.top);
    }
    ctx.stroke();
  }
  ctx.setLineDash([]);
  for (const point of [...placed].sort((a, b) => (a.radius ?? 4) - (b.radius ?? 4))) {
    ctx.beginPath();
    ctx.arc(point.left, point.top, (point.radius ?? 4) * px, 0, 2 * Math.PI);
    ctx.fillStyle = point.hollow ? colour("card") : point.colour;
    ctx.strokeStyle = point.colour;
    ctx.fill();
    if (point.hollow) ctx.stroke();
  }
  paintLabels(plot, placed);
}

/**
 * Gives each label the first free corner of its point. Only one that has none is left out.
 * @param {uPlot} plot
 * @param {(Point & {left: number, top: number})[]} points
 */
function paintLabels({ ctx, bbox }, points) {
  const px = devicePixelRatio;
  const [gap, height] = [5 * px, LABEL_HEIGHT * px];
  ctx.font = font(11 * px);
  ctx.textAlign = "left";
  ctx.textBaseline = "top";
  /** @type {{x: number, y: number, width: number}[]} */
  const taken = [];
  for (const point of [...points].sort((a, b) => Number(b.marked ?? 0) - Number(a.marked ?? 0))) {
    if (!point.label) continue;
    const width = ctx.measureText(point.label).width;
    const corners = [point.top - gap - height, point.top + gap].flatMap((y) =>
      [point.left - gap - width, point.left + gap].map((x) => ({ x, y, width })),
    );
    const free = corners.find(
      ({ x, y }) =>
        x >= bbox.left &&
        x + width <= ctx.canvas.width &&
        y >= 0 &&
        taken.every(
          (other) => x > other.x + other.width || other.x > x + width || Math.abs(other.y - y) >= height,
        ),
    );
    if (!free) continue;
    taken.push(free);
    ctx.fillStyle = colour(point.marked ? "text" : "faint");
    ctx.fillText(point.label, free.x, free.y);
  }
}

/**
 * @typedef {object} PointsSpec
 * @property {string} title
 * @property {Point[]} points
 * @property {PointAxis} x
 * @property {PointAxis} y
 * @property {Key[]} [keys]
 * @property {boolean} [hasLegend]
 * @property {number} [height]
 * @property {(plot: uPlot) => void} [under]
 */

/** @param {PointsSpec} spec */
export function pointChart({ title, points, x, y, height = 260, ...rest }) {
  const across = scaleAndAxis(
    x,
    points.map((point) => point.x),
    { size: 24, space: 60 },
  );
  const up = scaleAndAxis(
    y,
    points.map((point) => point.y),
    { size: 62, space: 36 },
  );
  const fromLeft = [...points].sort((a, b) => a.x - b.x);
  return chart({
    title: up.isLogarithmic ? `${title} (log scale)` : title,
    height,
    ...rest,
    data: [[1], [null]],
    options: { scales: { x: across.scale, y: up.scale }, axes: [across.axis, up.axis], cursor: { x: false } },
    over: (plot) => paintPoints(plot, points),
    stops: (plot) => fromLeft.map((point) => placeOf(plot, point, false)),
    tip: (plot) => {
      const { left = 0, top = 0 } = plot.cursor;
      const places = points.map((point) => placeOf(plot, point, false));
      return points[nearest(places, (place) => Math.hypot(place.left - left, place.top - top))]?.tip;
    },
  });
}
