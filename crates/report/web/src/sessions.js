// A stage's sessions: a timeline with a lane for each agent, and cache hits against the pause before a step.

import { axis, chart, nearest } from "./chart.js";
import { ms, number, percent, seconds } from "./format.js";
import { colour, font, partColour } from "./theme.js";

/** @import { SessionTimeline, Stage, TimelineStep, Tip } from "./types" */
/** @typedef {{name: string, colour: string, from: number, to: number, thin?: boolean}} Part */

const LANE_HEIGHT = 26;
const MAX_LANES_HEIGHT = 520;
/** Lanes that are lower than this get no names. */
const MIN_NAMED_LANE_HEIGHT = 11;
/** The legend leaves out a part that never takes this share of its step. */
const MIN_LISTED_SHARE = 0.01;

/** @param {number} agent */
function agentName(agent) {
  return agent === 0 ? "main agent" : `sub-agent ${agent}`;
}

/**
 * The parts of a step's bar, in order of time.
 * @param {TimelineStep} step
 * @returns {Part[]}
 */
function stepParts({ ready_s, due_s, sent_s, queue_s, first_s, last_s, outcome, prefilled_again_tokens }) {
  const sent = sent_s ?? last_s;
  const begun = sent + (queue_s ?? 0);
  const prefill = queue_s === null ? "queue and prefill" : "prefill";
  /** @type {Part[]} */
  const parts = [
    { name: "tools and pauses", colour: colour("faint"), from: ready_s, to: due_s, thin: true },
    { name: "waiting in the client", colour: partColour(5), from: due_s, to: sent },
  ];
  if (outcome !== "ok") {
    const [name, fill] = outcome === "cancelled" ? [outcome, colour("faint")] : ["failed", colour("bad")];
    parts.push({ name, colour: fill, from: sent, to: last_s });
  } else if (first_s === null) {
    parts.push({ name: "reply that came whole", colour: partColour(2), from: sent, to: last_s });
  } else {
    parts.push(
      { name: "queue", colour: partColour(3), from: sent, to: begun },
      prefilled_again_tokens
        ? { name: `${prefill}, repeated`, colour: partColour(4), from: begun, to: first_s }
        : { name: prefill, colour: partColour(1), from: begun, to: first_s },
      { name: "decode", colour: partColour(0), from: first_s, to: last_s },
    );
  }
  return parts.filter(
    ({ from, to, name }) => name === "failed" || to - from > (last_s - due_s) * MIN_LISTED_SHARE,
  );
}

/**
 * @param {TimelineStep} step
 * @param {Part[]} parts
 * @returns {Tip}
 */
function stepTip(step, parts) {
  /** @type {[name: string, tokens: number | null][]} */
  const counts = [
    ["input tokens", step.input_tokens],
    ["cached", step.cached_tokens],
    ["prefilled again", step.prefilled_again_tokens || null],
  ];
  /** @type {Tip["rows"]} */
  const rows = parts.map((part) => [part.colour, part.name, ms((part.to - part.from) * 1000)]);
  for (const [name, tokens] of counts) if (tokens !== null) rows.push(["", name, number(tokens)]);
  const path = step.on_longest_path ? ", on the longest path" : "";
  return { title: `Step ${step.turn}, ${agentName(step.agent)}: ${step.outcome}${path}`, rows };
}

/** @param {SessionTimeline} timeline */
function sessionChart({ session, reason, outcome, step_count: count, steps }) {
  const agents = [...new Set(steps.map((step) => step.agent))].sort((a, b) => a - b);
  const bars = steps.map((step) => ({ step, lane: agents.indexOf(step.agent), parts: stepParts(step) }));
  const end = Math.max(...steps.map((step) => step.last_s), 1e-3);
  const laneHeight = Math.min(LANE_HEIGHT, MAX_LANES_HEIGHT / agents.length);
  const shown = steps.length < count ? `the first ${number(steps.length)} of ` : "";
  const ending = outcome === "ok" ? "" : `, ${outcome === "failed" ? outcome : "unfinished"}`;
  return chart({
    title: `Session ${session}, ${reason}: ${shown}${number(count)} step${count === 1 ? "" : "s"}${ending}`,
    keys: [...new Map(bars.flatMap(({ parts }) => parts).map((part) => [part.name, part])).values()],
    height: 40 + Math.max(laneHeight * agents.length, 60),
    data: [
      [0, end],
      [null, null],
    ],
    options: {
      scales: { x: { time: false }, y: { range: [0, agents.length], dir: -1 } },
      axes: [axis(seconds, { size: 24, space: 60 }), { show: false }],
      padding: [8, 18, 0, 96],
      cursor: { x: true, drag: { x: true, y: false }, points: { show: false } },
    },
    over: (plot) => {
      const { ctx, bbox } = plot;
      const [px, pitch] = [devicePixelRatio, bbox.height / agents.length];
      ctx.font = font(11 * px);
      ctx.textAlign = "right";
      ctx.textBaseline = "middle";
      ctx.fillStyle = colour("faint");
      if (laneHeight >= MIN_NAMED_LANE_HEIGHT)
        agents.forEach((agent, lane) =>
          ctx.fillText(agentName(agent), bbox.left - 8 * px, bbox.top + (lane + 0.5) * pitch),
        );
      ctx.beginPath();
      ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
      ctx.clip();
      for (const { lane, parts } of bars) {
        for (const part of parts) {
          const [left = 0, right = 0] = [part.from, part.to].map((at) => plot.valToPos(at, "x", true));
          const height = part.thin ? px : Math.min(pitch * 0.7, 18 * px);
          const top = bbox.top + (lane + 0.5) * pitch - height / 2;
          ctx.fillStyle = part.colour;
          ctx.fillRect(left, top, Math.max(right - left, part.name === "failed" ? 3 * px : 0.5), height);
        }
      }
    },
    stops: (plot) =>
      bars.map(({ step, lane }) => ({
        left: plot.valToPos(step.last_s, "x"),
        top: plot.valToPos(lane + 0.5, "y"),
      })),
    tip: (plot) => {
      const at = plot.posToVal(plot.cursor.left ?? 0, "x");
      const lane = Math.min(Math.floor(plot.posToVal(plot.cursor.top ?? 0, "y")), agents.length - 1);
      const inLane = bars.filter((bar) => bar.lane === lane);
      const bar = inLane[nearest(inLane, ({ step }) => Math.max(step.ready_s - at, at - step.last_s, 0))];
      return bar && stepTip(bar.step, bar.parts);
    },
  });
}

/** @param {Stage} stage */
export function sessionCharts({ detail }) {
  return (detail?.sessions ?? []).filter(({ steps }) => steps.length > 0).map(sessionChart);
}

/** @param {Stage} stage */
export function pauseChart({ cache_by_pause: bins }) {
  if (bins.length < 2 || bins.every(([, bin]) => bin.reported === null)) return undefined;
  const keys = [
    { name: "planned", colour: partColour(5), share: bins.map(([, bin]) => bin.planned) },
    { name: "reported", colour: partColour(0), share: bins.map(([, bin]) => bin.reported) },
  ].filter(({ share }) => share.some((value) => value !== null));
  /** Every label, or every second or third where they would overlap. */
  const labelled = (/** @type {uPlot} */ plot) => {
    const stride = Math.ceil((bins.length * 80) / Math.max(plot.width - 80, 1));
    return bins.map((_, index) => index).filter((index) => index % stride === 0);
  };
  return chart({
    title: "Cache hits against the pause before a step",
    keys,
    height: 220,
    data: [[0], [null]],
    options: {
      scales: { x: { time: false, range: [-0.5, bins.length - 0.5] }, y: { range: [0, 1] } },
      axes: [
        axis((index) => bins[index]?.[0] ?? "", { size: 24, splits: labelled, grid: { show: false } }),
        axis(percent, { size: 62, space: 28 }),
      ],
      cursor: { x: false },
    },
    over: (plot) => {
      const width = Math.min((plot.bbox.width / bins.length) * 0.35, 48 * devicePixelRatio);
      const base = plot.valToPos(0, "y", true);
      keys.forEach((key, position) => {
        plot.ctx.fillStyle = key.colour;
        key.share.forEach((share, index) => {
          if (share === null) return;
          const left = plot.valToPos(index, "x", true) + (position - keys.length / 2) * width;
          const height = Math.max(base - plot.valToPos(share, "y", true), 2);
          plot.ctx.fillRect(left, base - height, width - devicePixelRatio, height);
        });
      });
    },
    stops: (plot) => bins.map((_, index) => ({ left: plot.valToPos(index, "x"), top: 0 })),
    tip: (plot) => {
      const index = Math.round(plot.posToVal(plot.cursor.left ?? 0, "x"));
      const [label, bin] = bins[index] ?? [];
      if (!bin) return undefined;
      /** @type {Tip["rows"]} */
      const rows = [["", "steps", number(bin.requests)]];
      for (const key of keys) {
        const share = key.share[index] ?? null;
        if (share !== null) rows.push([key.colour, key.name, percent(share)]);
      }
      return { title: `A pause of ${label}`, rows };
    },
  });
}
