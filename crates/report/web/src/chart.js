// A titled uPlot chart with a legend and hover values, in the page's colours and at its card's width.

import { el } from "./dom.js";

/** @import { Format, Line, Tip } from "./types" */

/** @type {(() => void)[]} */
const disposals = [];

/** Frees every chart, before the page is drawn again. */
export function disposeCharts() {
  for (const dispose of disposals.splice(0)) dispose();
}

/** @param {string} name A custom property of the style sheet, without its dashes. */
export function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** @param {number} index */
export function seriesColour(index) {
  return colour(`series-${index % 8}`);
}

/** @param {number} size */
export function font(size) {
  return `${size}px ${getComputedStyle(document.body).fontFamily}`;
}

/** @param {string} fill */
function swatch(fill) {
  const mark = el("i", "swatch");
  mark.style.background = fill;
  return mark;
}

/** @param {{name: string, colour: string}[]} entries */
export function legend(entries) {
  return el("div", "legend", ...entries.map((entry) => el("span", "", swatch(entry.colour), entry.name)));
}

/**
 * @param {Format} format
 * @param {uPlot.Axis} [more]
 * @returns {uPlot.Axis}
 */
export function axis(format, more) {
  return {
    stroke: colour("faint"),
    font: font(11),
    labelFont: font(11),
    labelSize: 16,
    gap: 5,
    grid: { stroke: colour("grid"), width: 1 },
    ticks: { show: false },
    values: (_, splits) => splits.map((value) => (value === null ? "" : format(value))),
    ...more,
  };
}

/**
 * A range from zero to a little above `highest`.
 * @param {number | null} highest
 * @returns {[number, number]}
 */
export function fromZero(highest) {
  return [0, highest !== null && highest > 0 ? highest * 1.1 : 1];
}

/**
 * @param {HTMLElement} box
 * @param {uPlot} plot
 * @param {Tip | undefined} tip
 */
function showTip(box, plot, tip) {
  box.hidden = !tip;
  if (!tip) return;
  const rows = tip.rows.map(([fill, name, value]) =>
    el("div", "", fill && swatch(fill), name, el("b", "", value)),
  );
  box.replaceChildren(el("strong", "", tip.title), ...rows);
  const { left = 0, top = 0 } = plot.cursor;
  const x = left + 14 + box.offsetWidth < plot.over.clientWidth ? left + 14 : left - 14 - box.offsetWidth;
  box.style.left = `${Math.max(-plot.over.offsetLeft, x)}px`;
  box.style.top = `${Math.max(0, Math.min(top + 10, plot.over.clientHeight - box.offsetHeight))}px`;
}

/**
 * @typedef {object} ChartSpec
 * @property {string} title
 * @property {{name: string, colour: string}[]} [keys]
 * @property {number} [height]
 * @property {uPlot.AlignedData} [data]
 * @property {Partial<uPlot.Options>} options
 * @property {(plot: uPlot) => void} [under] Paints before the series, in canvas pixels.
 * @property {(plot: uPlot) => void} [over] Paints after them.
 * @property {(plot: uPlot) => Tip | undefined} tip
 */

/** @param {ChartSpec} spec */
export function chart({ title, keys = [], height = 200, data = [[], []], options, under, over, tip }) {
  const box = el("div", "tip");
  box.hidden = true;
  const host = el("div", "plot");
  host.style.height = `${height}px`;
  host.role = "img";
  host.ariaLabel = title;
  /** @param {((plot: uPlot) => void) | undefined} paint */
  const isolated = (paint) => (/** @type {uPlot} */ plot) => {
    plot.ctx.save();
    paint?.(plot);
    plot.ctx.restore();
  };
  /** @type {Omit<uPlot.Options, "width">} */
  const settings = {
    height,
    series: [{}, {}],
    legend: { show: false },
    padding: [12, 18, 0, 0],
    ...options,
    cursor: { y: false, drag: { x: false, y: false }, ...options.cursor },
    hooks: {
      drawClear: [isolated(under)],
      draw: [isolated(over)],
      setCursor: [(plot) => showTip(box, plot, (plot.cursor.left ?? -1) < 0 ? undefined : tip(plot))],
    },
  };
  /** @type {uPlot | undefined} */
  let plot;
  // The width is known only once the card is on the page.
  const observer = new ResizeObserver(() => {
    const width = host.clientWidth;
    if (width === 0 || width === plot?.width) return;
    if (plot) return plot.setSize({ width, height });
    plot = new uPlot({ ...settings, width }, data, host);
    plot.over.append(box);
  });
  observer.observe(host);
  disposals.push(() => {
    observer.disconnect();
    plot?.destroy();
  });
  return el(
    "figure",
    "card",
    el("figcaption", "", el("b", "", title), keys.length > 1 && legend(keys)),
    host,
  );
}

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
export function lineChart({
  title,
  lines,
  format,
  xAxis,
  xFormat,
  xRange,
  top,
  sync,
  hasLegend = true,
  ...rest
}) {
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
    keys: hasLegend ? drawn : [],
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
    tip: (plot) => {
      const x = plot.posToVal(plot.cursor.left ?? 0, "x");
      /** @type {Tip["rows"]} */
      const rows = drawn.map((line) => {
        const index = nearest(line.x, (value, at) => (line.y[at] === null ? Infinity : Math.abs(value - x)));
        return [line.colour, line.name, format(line.y[index] ?? NaN)];
      });
      return { title: xFormat(plot.data[0]?.[plot.cursor.idx ?? 0] ?? x), rows };
    },
  });
}

/**
 * The index of the item with the least distance.
 * @template T
 * @param {T[]} items
 * @param {(item: T, index: number) => number} distance
 */
export function nearest(items, distance) {
  const distances = items.map(distance);
  return distances.indexOf(distances.reduce((a, b) => Math.min(a, b), Infinity));
}
