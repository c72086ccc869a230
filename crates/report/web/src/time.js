// A stage over time: the client's figures and the server's on one axis, and a timeline of requests.

import { axis, chart } from "./chart.js";
import { el } from "./dom.js";
import { ms, number, percent, seconds } from "./format.js";
import { lineChart } from "./lines.js";
import { colour, font, partColour, tint } from "./theme.js";

/** @import { Detail, Format, Line, TimelineBar, Stage, Tip, Values, View } from "./types" */

/** If every request is shorter than this share of its stage, the bars all start at zero, to be visible. */
const MIN_UNALIGNED_SHARE = 0.05;
/** A shorter wait in the client gets no chart. */
const NOTABLE_SEND_LAG_MS = 5;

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

/**
 * Marks where each step of a schedule begins.
 * @param {uPlot} plot
 * @param {Stage["step_starts"]} starts
 */
function paintSteps(plot, starts) {
  const { ctx, bbox } = plot;
  const px = devicePixelRatio;
  ctx.font = font(11 * px);
  ctx.textAlign = "left";
  ctx.textBaseline = "bottom";
  ctx.fillStyle = colour("faint");
  let labelledTo = 0;
  for (const [at, level] of starts) {
    const x = plot.valToPos(at, "x", true);
    ctx.fillRect(x, bbox.top, px / 2, bbox.height);
    if (x < labelledTo) continue;
    ctx.fillText(level, x + 3 * px, bbox.top);
    labelledTo = x + ctx.measureText(level).width + 6 * px;
  }
}

/** @param {View} view */
export function timeCharts({ chosen, colourOf }) {
  const { detail, steady_s: steady, step_starts } = chosen;
  if (!detail?.series.at_s.length) return [];
  const { series, server } = detail;
  const own = colourOf(chosen);
  /** @type {(name: string, y: Values, style?: Partial<Line>) => Line} */
  const client = (name, y, style) => ({ name, colour: own, x: series.at_s, y, ...style });
  /** @type {(name: string, quantity: string, style?: Partial<Line>) => Line} */
  const scraped = (name, quantity, style) => {
    const points = server[quantity] ?? [];
    return client(
      name,
      points.map(([, value]) => value),
      { x: points.map(([at]) => at), ...style },
    );
  };
  /** @type {(p50: Values, p99: Values) => Line[]} */
  const latency = (p50, p99) => [
    client("p50", p50, { spanGaps: true }),
    client("p99", p99, { colour: tint(own, 0.55), spanGaps: true, dashed: true }),
  ];
  const hasWaited = series.send_lag_p50_ms.some((lag) => lag !== null && lag > NOTABLE_SEND_LAG_MS);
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
      under: (plot) => (steady ? paintUnsteady(plot, steady) : paintSteps(plot, step_starts)),
    });
  /** @type {(title: string, y: Values, style?: Partial<Line>) => HTMLElement | false | undefined} */
  const chartIfNonZero = (title, y, style) =>
    y.some(Boolean) && timeChart(title, number, [client(title, y, { filled: true, ...style })]);
  const charts = [
    chartIfNonZero("Output tokens/s", series.output_tokens_per_s) ||
      chartIfNonZero("Requests/s", series.requests_per_s),
    timeChart("Requests", number, [
      client("in flight", series.in_flight),
      scraped("running on the server", "running", { colour: partColour(0) }),
      scraped("queued", "queued", { colour: partColour(3) }),
    ]),
    timeChart("Time to first token", ms, latency(series.ttft_p50_ms, series.ttft_p99_ms)),
    timeChart("KV cache use", percent, [scraped("in use", "kv_cache_use", { filled: true })], 1),
    timeChart("Time per output token", ms, latency(series.tpot_p50_ms, series.tpot_p99_ms)),
    hasWaited && timeChart("Wait in the client before the send", ms, [client("p50", series.send_lag_p50_ms)]),
    chartIfNonZero("Failed requests", series.errors, { colour: colour("bad") }),
  ];
  return [steady && el("p", "faint", "Ramp-up and drain are shaded."), el("div", "grid halves", charts)];
}

/**
 * The parts of a request's bar.
 * @param {TimelineBar} request
 * @param {boolean} isSpeech
 * @returns {{name: string, colour: string, from: number, to: number}[]}
 */
function segments([, due, sent, first, firstAnswer, last, outcome], isSpeech) {
  if (outcome !== "ok") {
    const name = outcome === "cancelled" ? outcome : "failed";
    return [{ name, colour: colour(name === "failed" ? "bad" : "faint"), from: due, to: last }];
  }
  const parts = [
    { name: "waiting in the client", colour: partColour(5), from: due, to: sent ?? due },
    {
      name:
        first === null ? "waiting for the reply" : `waiting for the first ${isSpeech ? "audio" : "token"}`,
      colour: partColour(1),
      from: sent ?? due,
      to: first ?? last,
    },
    { name: "thinking", colour: partColour(2), from: first ?? last, to: firstAnswer ?? last },
    { name: "answering", colour: partColour(0), from: firstAnswer ?? last, to: last },
  ];
  return parts.filter(({ from, to }) => to - from > (last - due) / 500);
}

/** @param {Stage} stage */
export function timelineChart({ detail, figures }) {
  if (!detail?.timeline.length) return undefined;
  const rows = detail.timeline;
  const longest = Math.max(...rows.map(([, due, , , , last]) => last - due));
  const aligned = longest > 0 && longest < stageSeconds(detail) * MIN_UNALIGNED_SHARE;
  const bars = rows.map((row) => segments(row, "first_audio_ms.p50" in figures));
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
    stops: (plot) => rows.map((_, row) => ({ left: 0, top: plot.valToPos(row + 0.5, "y") })),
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
