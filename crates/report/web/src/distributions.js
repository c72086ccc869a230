// Latency distributions: histograms of one stage, and its percentile curves beside those of other stages.

import { axis, chart, fromZero, legend } from "./chart.js";
import { el } from "./dom.js";
import { ms, number } from "./format.js";
import { lineChart } from "./lines.js";
import { colour, font, tint } from "./theme.js";

/** @import { Distribution, Stage, View } from "./types" */

/** @type {[key: string, name: string][]} */
const DISTRIBUTION_METRICS = [
  ["ttft_ms", "Time to first token"],
  ["tpot_ms", "Time per output token"],
  ["first_audio_ms", "Time to first audio"],
  ["underrun_ms", "Worst underrun"],
  ["e2e_ms", "End to end"],
];
/** The most stages whose percentile curves share a chart. */
const MAX_PEERS = 8;

/**
 * @param {uPlot} plot
 * @param {[name: string, value: number | undefined][]} marks
 */
function paintMarks(plot, marks) {
  const { ctx, bbox } = plot;
  const px = devicePixelRatio;
  ctx.font = font(11 * px);
  ctx.textBaseline = "top";
  ctx.textAlign = "left";
  ctx.strokeStyle = ctx.fillStyle = colour("text");
  ctx.lineWidth = px;
  ctx.setLineDash([3 * px, 3 * px]);
  marks.forEach(([name, value], row) => {
    if (value === undefined) return;
    const x = plot.valToPos(value, "x", true);
    const y = bbox.top + (row * 14 - 8) * px;
    ctx.beginPath();
    ctx.moveTo(x, y);
    ctx.lineTo(x, bbox.top + bbox.height);
    ctx.stroke();
    const onLeft = x > bbox.left + bbox.width * 0.6;

    const text = `${name} ${ms(value)}`;
    const width = ctx.measureText(text).width;
    const left = onLeft ? x - 4 * px - width : x + 4 * px;
    ctx.clearRect(left, y, width, 12 * px);
    ctx.fillText(text, left, y);
  });
}

/**
 * @param {View} view
 * @param {string} key
 * @param {string} title
 * @param {Distribution} distribution
 */
function histogram({ chosen: stage, colourOf }, key, title, { edges, counts }) {
  const [low = 0, high = 0] = [edges[0], edges.at(-1)];
  const margin = Math.max((high - low) * 0.03, high * 0.002, 0.001);
  const middles = counts.map((_, bin) => ((edges[bin] ?? 0) + (edges[bin + 1] ?? 0)) / 2);
  const fill = colourOf(stage);
  const bars = uPlot.paths.bars?.({ size: [0.9, 40] });
  // A narrow spread needs more digits than three for its ticks to differ.
  const fine = (/** @type {number} */ value) => `${Number(value.toPrecision(6))} ms`;
  const format = high - low < high * 0.05 ? fine : ms;
  return chart({
    title,
    data: [middles, counts],
    options: {
      series: [{}, { fill: `${fill}b0`, width: 0, points: { show: false }, ...(bars && { paths: bars }) }],
      scales: {
        x: { time: false, range: [Math.max(0, low - margin), high + margin] },
        y: { range: (_, __, max) => fromZero(max * 1.15) },
      },
      axes: [
        axis(format, { size: 24, space: 70, grid: { show: false } }),
        axis((count) => (Number.isInteger(count) ? number(count) : ""), { size: 46, space: 36 }),
      ],
      cursor: { points: { show: false } },
    },
    over: (plot) =>
      paintMarks(
        plot,
        ["p99", "p50"].map((statistic) => [statistic, stage.figures[`${key}.${statistic}`]]),
      ),
    tip: (plot) => {
      const bin = plot.cursor.idx ?? 0;
      const end = bin === counts.length - 1 ? "and above" : `to ${format(edges[bin + 1] ?? 0)}`;
      return {
        title: `${format(edges[bin] ?? 0)} ${end}`,
        rows: [[fill, "requests", number(counts[bin] ?? 0)]],
      };
    },
  });
}

/**
 * The stages worth overlaying on `chosen`: the others under its load, or else all.
 * @param {Stage} chosen
 * @param {Stage[]} stages
 */
function peersOf(chosen, stages) {
  const measured = stages.filter((stage) => stage.detail?.distributions.e2e_ms);
  const alike = measured.filter((stage) => stage.load === chosen.load);
  const peers = alike.length > 1 ? alike : measured;
  const start = Math.max(0, peers.indexOf(chosen) + 1 - MAX_PEERS);
  return peers.slice(start, start + MAX_PEERS);
}

/** @param {View} view */
export function distributionCharts(view) {
  const { chosen, stages, colourOf } = view;
  const histograms = DISTRIBUTION_METRICS.flatMap(([key, title]) => {
    const distribution = chosen.detail?.distributions[key];
    return distribution?.counts.length ? [histogram(view, key, title, distribution)] : [];
  });
  if (histograms.length === 0) return [];
  // Stages of one curve keep its colour, and are paler the lighter their load is.
  const peers = peersOf(chosen, stages).map((stage, _, all) => {
    const ofCurve = all.filter((other) => other.curve === stage.curve);
    const opacity =
      1 - (0.8 * (ofCurve.length - 1 - ofCurve.indexOf(stage))) / Math.max(ofCurve.length - 1, 2);
    return { stage, name: stage.label, colour: tint(colourOf(stage), opacity) };
  });
  const percentile = (/** @type {number} */ value) => `p${Number(value.toFixed(2))}`;
  const overlays = () =>
    DISTRIBUTION_METRICS.map(([key, title]) => {
      const lines = peers.map(({ stage, ...style }) => {
        const quantiles = stage.detail?.distributions[key]?.quantiles ?? [];
        return { ...style, x: quantiles.map(([at]) => at), y: quantiles.map(([, value]) => value) };
      });
      const xAxis = axis(percentile, { size: 24 });
      return lineChart({
        title: `${title}, by percentile`,
        lines,
        format: ms,
        xAxis,
        xFormat: percentile,
        xRange: [0, 100],
        hasLegend: false,
      });
    });
  return [
    el("div", "grid thirds", histograms),
    ...(peers.length > 1 ? [legend(peers), el("div", "grid thirds", overlays())] : []),
  ];
}
