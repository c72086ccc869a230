// A titled uPlot chart with a legend and hover values, in the page's colours and at its card's width.

import { el } from "./dom.js";
import { imageOf, saveButton } from "./save.js";
import { colour, font } from "./theme.js";

/** @import { Format, Key, Tip } from "./types" */
/** @typedef {{left: number, top: number}} Position In CSS pixels from the corner of the plotting area. */

/** A chart without points of its own has this many places for the arrow keys. */
const DEFAULT_STOPS = 24;
/** @type {Record<string, number>} */
const KEY_STEPS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, Home: -Infinity, End: Infinity };

/** @type {{fit: () => void, dispose: () => void}[]} */
const charts = [];

/** Frees every chart, before the page is drawn again. */
export function disposeCharts() {
  for (const { dispose } of charts.splice(0)) dispose();
}

/** Draws the charts that have just been put on the page. Printing would not wait for their observers. */
export function fitCharts() {
  for (const { fit } of charts) fit();
}

/** @param {string} fill */
function swatch(fill) {
  const mark = el("i", "swatch");
  mark.style.background = fill;
  return mark;
}

/** @param {Key[]} entries */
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
 * @property {Key[]} [keys]
 * @property {boolean} [hasLegend] Whether the page shows the keys here. An image of the chart always has them.
 * @property {(plot: uPlot) => Position[]} [stops] Where the arrow keys take the cursor.
 * @property {number} [height]
 * @property {uPlot.AlignedData} [data]
 * @property {Partial<uPlot.Options>} options
 * @property {(plot: uPlot) => void} [under] Paints before the series, in canvas pixels.
 * @property {(plot: uPlot) => void} [over] Paints after them.
 * @property {(plot: uPlot) => Tip | undefined} tip
 */

/** @param {ChartSpec} spec */
export function chart({
  title,
  keys = [],
  hasLegend = true,
  height = 200,
  data = [[], []],
  options,
  ...spec
}) {
  const { under, over, tip, stops = evenStops } = spec;
  const box = el("div", "tip");
  box.ariaLive = "polite";
  box.hidden = true;
  const host = el("div", "plot");
  host.style.height = `${height}px`;
  host.role = "application";
  host.ariaRoleDescription = "chart";
  host.tabIndex = 0;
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
      drawAxes: [isolated(under)],
      draw: [isolated(over)],
      setCursor: [(plot) => showTip(box, plot, (plot.cursor.left ?? -1) < 0 ? undefined : tip(plot))],
    },
  };
  /** @type {uPlot | undefined} */
  let plot;
  // The width is known only once the card is on the page.
  const fit = () => {
    const width = host.clientWidth;
    if (width === 0 || width === plot?.width) return;
    if (plot) return plot.setSize({ width, height });
    plot = new uPlot({ ...settings, width }, data, host);
    plot.over.append(box);
    followKeys(host, plot, stops);
  };
  const observer = new ResizeObserver(fit);
  observer.observe(host);
  const dispose = () => {
    observer.disconnect();
    plot?.destroy();
  };
  charts.push({ fit, dispose });
  const save = saveButton("PNG", title, async () =>
    plot
      ? imageOf(
          plot.ctx.canvas,
          title,
          keys.filter(({ name }) => name),
        )
      : null,
  );
  const caption = el(
    "figcaption",
    "",
    el("b", "", title),
    hasLegend && keys.length > 1 && legend(keys),
    save,
  );
  return el("figure", "card", caption, host);
}

/** @param {uPlot} plot */
function evenStops({ over }) {
  const stop = (/** @type {number} */ index) => ((index + 0.5) / DEFAULT_STOPS) * over.clientWidth;
  return Array.from({ length: DEFAULT_STOPS }, (_, index) => ({
    left: stop(index),
    top: over.clientHeight / 2,
  }));
}

/**
 * Lets the arrow keys move the cursor while `host` has the focus.
 * @param {HTMLElement} host
 * @param {uPlot} plot
 * @param {(plot: uPlot) => Position[]} stops
 */
function followKeys(host, plot, stops) {
  let index = -1;
  host.addEventListener("keydown", (event) => {
    const step = KEY_STEPS[event.key];
    if (step === undefined) return;
    event.preventDefault();
    const positions = stops(plot);
    index = Math.max(0, Math.min(index + step, positions.length - 1));
    const position = positions[index];
    if (position) plot.setCursor(position);
  });
  host.addEventListener("blur", () => plot.setCursor({ left: -10, top: -10 }));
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
