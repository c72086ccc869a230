// A stage over time: the client's figures and the server's on one axis, and a timeline of requests.

import { axis, chart, colour, lineChart, seriesColour } from "./chart.js";
import { el } from "./dom.js";
import { ms, number, percent, seconds } from "./format.js";

/** @import { Detail, Format, Line, TimelineBar, Stage, Tip, Values } from "./types" */

/** If every request is shorter than this share of its stage, the bars all start at zero, to be visible. */
const MIN_UNALIGNED_SHARE = 0.05;

/** @param {Detail} detail */
function stageSeconds({ series }) {
  return series.step_s * series.at_s.length || 1;
}

/**
 * Shades the ramp-up and the drain.
 * @param {uPlot} plot
 * @param {[number, number]} steady
 */
function paintUnsteady(plot, steady) {
  const { left, top, width, height } = plot.bbox;
  const [from = 0, to = 0] = steady.map((at) =>
    Math.min(Math.max(plot.valToPos(at, "x", true), left), left + width),
  );
  plot.ctx.fillStyle = colour("shade");
  plot.ctx.fillRect(left, top, from - left, height);
  plot.ctx.fillRect(to, top, left + width - to, height);
}

/** @param {Stage} stage */
export function timeCharts({ detail, steady_s: steady }) {
  if (!detail?.series.at_s.length) return [];
  const { series, server } = detail;
  /** @type {(name: string, y: Values, index: number, style?: Partial<Line>) => Line} */
  const client = (name, y, index, style) => ({
    name,
    colour: seriesColour(index),
    x: series.at_s,
    y,
    ...style,
  });
  /** @type {(name: string, quantity: string, index: number, style?: Partial<Line>) => Line} */
  const scraped = (name, quantity, index, style) => {
    const points = server[quantity] ?? [];
    return client(
      name,
      points.map(([, value]) => value),
      index,
      { x: points.map(([at]) => at), ...style },
    );
  };
  /** @type {(p50: Values, p99: Values) => Line[]} */
  const latency = (p50, p99) => [
    client("p50", p50, 0, { spanGaps: true }),
    client("p99", p99, 1, { spanGaps: true, dashed: true }),
  ];
  /** @type {(title: string, format: Format, lines: Line[], top?: number) => HTMLElement | undefined} */
  const timeChart = (title, format, lines, top) =>
    lineChart({
      title,
      lines,
      format,
      xAxis: axis(seconds, { size: 24, space: 60 }),
      xFormat: seconds,
      xRange: [0, stageSeconds(detail)],
      height: 170,
      sync: "time",
      ...(top && { top }),
      ...(steady && { under: (plot) => paintUnsteady(plot, steady) }),
    });
  /** @type {(title: string, y: Values, style?: Partial<Line>) => HTMLElement | false | undefined} */
  const chartIfNonZero = (title, y, style) =>
    y.some(Boolean) && timeChart(title, number, [client(title, y, 2, { filled: true, ...style })]);
  const charts = [
    chartIfNonZero("Output tokens/s", series.output_tokens_per_s) ||
      chartIfNonZero("Requests/s", series.requests_per_s),
    timeChart("Requests", number, [
      client("in flight", series.in_flight, 0),
      scraped("running on the server", "running", 2),
      scraped("queued", "queued", 1),
    ]),
    timeChart("Time to first token", ms, latency(series.ttft_p50_ms, series.ttft_p99_ms)),
    timeChart("KV cache use", percent, [scraped("in use", "kv_cache_use", 3, { filled: true })], 1),
    timeChart("Time per output token", ms, latency(series.tpot_p50_ms, series.tpot_p99_ms)),
    chartIfNonZero("Failed requests", series.errors, { colour: colour("bad") }),
  ];
  return [steady && el("p", "faint", "Ramp-up and drain are shaded."), el("div", "grid halves", charts)];
}

/**
 * The parts of a request's bar.
 * @param {TimelineBar} request
 * @returns {{name: string, colour: string, from: number, to: number}[]}
 */
function segments([, due, sent, first, firstAnswer, last, outcome]) {
  if (outcome !== "ok") {
    const name = outcome === "cancelled" ? outcome : "failed";
    return [{ name, colour: colour(name === "failed" ? "bad" : "faint"), from: due, to: last }];
  }
  const parts = [
    { name: "waiting in the client", colour: seriesColour(5), from: due, to: sent ?? due },
    {
      name: first === null ? "waiting for the reply" : "waiting for the first token",
      colour: seriesColour(1),
      from: sent ?? due,
      to: first ?? last,
    },
    { name: "thinking", colour: seriesColour(3), from: first ?? last, to: firstAnswer ?? last },
    { name: "answering", colour: seriesColour(0), from: firstAnswer ?? last, to: last },
  ];
  return parts.filter(({ from, to }) => to - from > (last - due) / 500);
}

/** @param {Stage} stage */
export function timelineChart({ detail }) {
  if (!detail?.timeline.length) return undefined;
  const rows = detail.timeline;
  const longest = Math.max(...rows.map(([, due, , , , last]) => last - due));
  const aligned = longest > 0 && longest < stageSeconds(detail) * MIN_UNALIGNED_SHARE;
  const bars = rows.map(segments);
  return chart({
    title: `A bar for each request, up to 200 of them${aligned ? ", from the time that it was due" : ""}`,
    keys: [...new Map(bars.flat().map((part) => [part.name, part])).values()],
    height: Math.min(440, 60 + rows.length * 14),
    data: [[0], [null]],
    options: {
      scales: {
        x: { time: false, range: [0, aligned ? longest : stageSeconds(detail)] },
        y: { range: [0, rows.length], dir: -1 },
      },
      axes: [axis(seconds, { size: 24, space: 60 }), { show: false }],
      padding: [8, 18, 0, 18],
      cursor: { x: false, y: true },
    },
    over: (plot) => {
      const pitch = plot.bbox.height / rows.length;
      bars.forEach((parts, row) => {
        const origin = aligned ? (rows[row]?.[1] ?? 0) : 0;
        for (const part of parts) {
          const [left = 0, right = 0] = [part.from, part.to].map((at) =>
            plot.valToPos(at - origin, "x", true),
          );
          plot.ctx.fillStyle = part.colour;
          plot.ctx.fillRect(
            left,
            plot.bbox.top + row * pitch,
            Math.max(right - left, 3),
            Math.max(pitch * 0.8, 1),
          );
        }
      });
    },
    tip: (plot) => {
      const row = Math.floor(plot.posToVal(plot.cursor.top ?? 0, "y"));
      const [request, parts] = [rows[row], bars[row]];
      if (!request || !parts) return undefined;
      /** @type {Tip["rows"]} */
      const times = parts.map((part) => [part.colour, part.name, ms((part.to - part.from) * 1000)]);
      return { title: `Request ${request[0]}, due at ${seconds(request[1])}: ${request[6]}`, rows: times };
    },
  });
}
