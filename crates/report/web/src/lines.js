// A chart of lines, whose hover values are those that were measured at the cursor.

import { axis, chart, fromZero, nearest } from "./chart.js";

/** @import { Format, Line, Tip } from "./types" */

/**
 * @typedef {object} LinesSpec
 * @property {string} title
 * @property {Line[]} lines
 * @property {Format} format
 * @property {uPlot.Axis} xAxis
 * @property {Format} xFormat
 * @property {[number, number]} xRange
 * @property {number} [top] The top of the y axis, where it is fixed.
 * @property {number} [height]
 * @property {string} [sync] Charts with the same key share a cursor.
 * @property {boolean} [hasLegend] Whether it has a legend of its own.
 * @property {(plot: uPlot) => void} [under]
 */

/**
 * Lines that may each have their own x values. There is no chart where none has a value.
 * @param {LinesSpec} spec
 */
export function lineChart({ title, lines, format, xAxis, xFormat, xRange, top, sync, ...rest }) {
  const inRange = (x = NaN) => x >= xRange[0] && x <= xRange[1];
  const drawn = lines.filter((line) => line.y.some((value, at) => value !== null && inRange(line.x[at])));
  if (drawn.length === 0) return undefined;
  /** @type {uPlot.Series[]} */
  const series = drawn.map((line) => ({
    stroke: line.colour,
    width: line.dashed ? 1.25 : 2,
    spanGaps: line.spanGaps ?? false,
    points: { show: line.y.filter((value) => value !== null).length < 12, size: 5, fill: line.colour },
    ...(line.dashed && { dash: [4 * devicePixelRatio, 3 * devicePixelRatio] }),
    ...(line.filled && { fill: `${line.colour}1c` }),
  }));
  return chart({
    title,
    keys: drawn,
    ...rest,
    data: uPlot.join(drawn.map((line) => [line.x, line.y])),
    options: {
      series: [{}, ...series],
      scales: {
        x: { time: false, range: xRange },
        y: { range: (_, __, max) => (top ? [0, top] : fromZero(max)) },
      },
      axes: [xAxis, axis(format, { size: 62, space: 28 })],
      cursor: { points: { show: false }, ...(sync && { sync: { key: sync } }) },
    },
    stops: (plot) =>
      [...(plot.data[0] ?? [])]
        .filter((x) => inRange(x))
        .map((x) => ({ left: plot.valToPos(x, "x"), top: 0 })),
    tip: (plot) => {
      const x = plot.posToVal(plot.cursor.left ?? 0, "x");
      /** @type {Tip["rows"]} */
      const rows = drawn.map((line) => {
        const value = valueAt(line, x);
        return [line.colour, line.name, value === null ? "–" : format(value)];
      });
      return { title: xFormat(x), rows };
    },
  });
}

/**
 * The value that was measured at `x`. A point stands for half the way to its neighbours, and no further.
 * @param {Line} line
 * @param {number} x
 */
function valueAt({ x: xs, y }, x) {
  const index = nearest(xs, (at) => Math.abs(at - x));
  const [own = NaN, before, after] = [xs[index], xs[index - 1], xs[index + 1]];
  const neighbour = (x < own ? (before ?? after) : (after ?? before)) ?? Infinity;
  return Math.abs(x - own) <= Math.abs(neighbour - own) * 0.501 ? (y[index] ?? null) : null;
}
