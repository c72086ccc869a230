// Where a mean request's time went in each stage, by the server's own figures. A diagnosis quotes these.

import { axis, chart, fromZero } from "./chart.js";
import { ms } from "./format.js";
import { colour, font, partColour } from "./theme.js";

/** @import { Stage } from "./types" */

/** In the order of the colours of parts, which the timeline of a session shares. */
const PHASE_NAMES = ["decode", "prefill", "inference", "queue", "transfer", "other", "outside the server"];
const PHASE_ROW_HEIGHT = 34;
const MAX_PHASE_ROWS = 40;

/** @param {Stage[]} stages */
export function phaseChart(stages) {
  const timed = stages.filter((stage) => stage.mean_phases.length > 0).slice(0, MAX_PHASE_ROWS);
  if (timed.length < 2) return undefined;
  const fillOf = (/** @type {string} */ name) => partColour(PHASE_NAMES.indexOf(name));
  const names = new Set(timed.flatMap((stage) => stage.mean_phases.map(([name]) => name)));
  const totals = timed.map((stage) => stage.mean_phases.reduce((sum, [, time]) => sum + time, 0));
  return chart({
    title: "A mean request's time in each stage",
    keys: [...names].map((name) => ({ name, colour: fillOf(name) })),
    height: 36 + timed.length * PHASE_ROW_HEIGHT,
    data: [[0], [null]],
    options: {
      scales: {
        x: { time: false, range: fromZero(Math.max(...totals)) },
        y: { range: [0, timed.length], dir: -1 },
      },
      axes: [axis(ms, { size: 24, space: 70 }), { show: false }],
      padding: [8, 18, 0, 18],
      cursor: { x: false },
    },
    over: (plot) => {
      const { ctx, bbox } = plot;
      const [px, pitch] = [devicePixelRatio, bbox.height / timed.length];
      ctx.font = font(11 * px);
      ctx.textAlign = "left";
      ctx.textBaseline = "top";
      timed.forEach((stage, row) => {
        const top = bbox.top + row * pitch;
        let left = bbox.left;
        ctx.fillStyle = colour("faint");
        ctx.fillText(stage.label, left, top + 2 * px);
        for (const [name, time] of stage.mean_phases) {
          const width = plot.valToPos(time, "x", true) - bbox.left;
          ctx.fillStyle = fillOf(name);
          ctx.fillRect(left, top + 15 * px, width, pitch - 20 * px);
          left += width;
        }
      });
    },
    stops: (plot) => timed.map((_, row) => ({ left: 0, top: plot.valToPos(row + 0.5, "y") })),
    tip: (plot) => {
      const stage = timed[Math.floor(plot.posToVal(plot.cursor.top ?? 0, "y"))];
      return (
        stage && {
          title: stage.label,
          rows: stage.mean_phases.map(([name, time]) => [fillOf(name), name, ms(time)]),
        }
      );
    },
  });
}
