// Latency and speed against length: a dot for each request of a stage, and a point for each stage of a list of lengths.

import { el } from "./dom.js";
import { ms, number } from "./format.js";
import { pointChart } from "./points.js";
import { colour, partColour, tint } from "./theme.js";

/** @import { Tip, View } from "./types" */

/** Lengths that differ by less than this factor show nothing. */
const MIN_LENGTH_RATIO = 1.2;

/** @param {View} view */
export function scatterCharts({ chosen, colourOf }) {
  const dots = chosen.detail?.scatter ?? [];
  const keys = [
    { name: "requests", colour: tint(colourOf(chosen), 0.5) },
    ...(dots.some((dot) => dot[5]) ? [{ name: "slow requests", colour: colour("bad") }] : []),
  ];
  /** @type {(name: string, length: 1 | 2, latency: 3 | 4) => HTMLElement | false} */
  const scatter = (name, length, latency) => {
    const label = length === 1 ? "prompt tokens" : "output tokens";
    const points = dots.flatMap((dot) => {
      const [x, y, fill = ""] = [dot[length], dot[latency], keys[Number(dot[5])]?.colour];
      if (x === null || y === null) return [];
      /** @type {Tip} */
      const tip = {
        title: `Request ${dot[0]}`,
        rows: [
          [fill, name, ms(y)],
          ["", label, number(x)],
        ],
      };
      return { x, y, colour: fill, radius: dot[5] ? 3.5 : 2.5, tip };
    });
    const lengths = points.map(({ x }) => x);
    const y = { format: ms, mayBeLogarithmic: true };
    const x = { format: number, label, mayBeLogarithmic: true };
    const varies = Math.max(...lengths) > MIN_LENGTH_RATIO * Math.min(...lengths);
    return (
      points.length > 1 && varies && pointChart({ title: `${name} against ${label}`, points, keys, x, y })
    );
  };
  const charts = [scatter("First token", 1, 3) || scatter("End to end", 1, 4), scatter("End to end", 2, 4)];
  return charts.some(Boolean) && el("div", "grid halves", charts);
}

/** @param {View} view */
export function depthCharts({ stages }) {
  const depths = stages.flatMap(({ depth }) => (depth ? [depth] : [])).sort((a, b) => a[1] - b[1]);
  const keys = [...new Set(depths.map(([name]) => name))].map((name, index) => ({
    name,
    colour: partColour(index),
  }));
  /** @type {(title: string, speed: 2 | 3) => HTMLElement | false} */
  const speedChart = (title, speed) => {
    const points = depths.flatMap((depth) => {
      const [line, x, y] = [depth[0], depth[1], depth[speed]];
      const fill = keys.find(({ name }) => name === line)?.colour ?? "";
      if (y === null) return [];
      /** @type {Tip} */
      const tip = { title: `${number(x)} prompt tokens`, rows: [[fill, line || title, number(y)]] };
      return { x, y, colour: fill, line, label: number(y), tip };
    });
    const x = { format: number, label: "prompt tokens", mayBeLogarithmic: true };
    return points.length > 1 && pointChart({ title, points, keys, x, y: { format: number } });
  };
  const charts = [speedChart("Prefill tokens/s", 2), speedChart("Decode tokens/s", 3)];
  return charts.some(Boolean) && el("div", "grid halves", charts);
}
