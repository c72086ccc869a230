// The page's frames: its header, sections, cards and tiles.

import { el, spanOf } from "./dom.js";
import { blockOf } from "./tables.js";

/** @import { Block, Child, Report, Run, Stage } from "./types" */

/**
 * Nothing where there is no content.
 * @param {string} title
 * @param {Child[]} content
 * @param {Child} [control]
 */
export function section(title, content, control) {
  return (
    content.flat().some(Boolean) &&
    el("section", "", el("header", "", el("h2", "", title), control), ...content)
  );
}

/**
 * Blocks as cards, with a new card at each heading.
 * @param {Block[]} blocks
 * @param {string} [title] Names the tables before the first heading.
 */
export function cards(blocks, title) {
  /** @type {HTMLElement[]} */
  const made = [];
  for (const block of blocks) {
    if (block.kind === "heading") title = block.text[0];
    if (block.kind === "heading" || made.length === 0) made.push(el("div", "card"));
    made.at(-1)?.append(blockOf(block, title));
  }
  return made;
}

/**
 * Blocks that stand under a section's own heading.
 * @param {Block[]} blocks
 */
export function items(blocks) {
  return blocks.filter(({ kind }) => kind !== "heading").map((block) => blockOf(block));
}

/**
 * @param {Report} report
 * @param {boolean} dark
 * @param {() => void} switchTheme
 */
export function pageHeader(report, dark, switchTheme) {
  const theme = el("button", "", dark ? "Light" : "Dark");
  theme.id = "theme";
  theme.addEventListener("click", switchTheme);
  const only = report.runs.length === 1 ? report.runs[0] : undefined;
  const when =
    only?.started_ms &&
    new Date(only.started_ms).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  const mark = (/** @type {"simulated" | "predicted"} */ kind, /** @type {string} */ meaning) => {
    const count = report.runs.filter((run) => run[kind]).length;
    const which = count < report.runs.length ? "some of these figures" : "these figures";
    return count > 0 && el("span", "chip caution", `${kind.toUpperCase()}: ${which} ${meaning}`);
  };
  const workloads = new Set(report.runs.map((run) => run.workload));
  return el(
    "header",
    "masthead",
    el("div", "brand", el("b", "", "Tokometer"), el("span", "faint", when || ""), theme),
    el("h1", "", report.title),
    workloads.size === 1 && el("p", "faint", ...workloads),
    el(
      "div",
      "chips",
      mark("simulated", "describe no real hardware"),
      mark("predicted", "come from a twin, and were not measured"),
      report.caution && el("span", "chip caution", report.caution),
      Object.entries(only?.tags ?? {}).map(([key, value]) => el("span", "chip", `${key} = ${value}`)),
    ),
  );
}

/** @param {Stage} stage */
export function headline({ tiles, error }) {
  const tile = (/** @type {Stage["tiles"][number]} */ { label, value, notes }) =>
    el(
      "div",
      "card tile",
      el("span", "faint", label),
      el("b", "", spanOf(value)),
      ...notes.map((note) => el("small", "faint", note)),
    );
  return error
    ? el("p", "item is-bad", el("span", "bad", "Could not run: "), error)
    : el("div", "tiles", tiles.map(tile));
}

/** @param {Run} run */
export function runDetails({ command, facts }) {
  const list = el("dl", "", ...facts.map(([name, value]) => [el("dt", "faint", name), el("dd", "", value)]));
  return command || facts.length > 0 ? [el("div", "card", command && el("pre", "", command), list)] : [];
}
