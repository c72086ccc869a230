// Lays out the page, the answer first, and draws it again whenever the reader makes a choice.

import { disposeCharts } from "./chart.js";
import { filterBar, filtersOf, passes, picker } from "./controls.js";
import { curveCharts, curveColours } from "./curves.js";
import { distributionCharts } from "./distributions.js";
import { blockOf, el, tableOf, tableRow, spanOf } from "./dom.js";
import { frontierChart } from "./frontier.js";
import { pauseChart, sessionCharts } from "./sessions.js";
import { timeCharts, timelineChart } from "./time.js";

/** @import { Block, Child, Report, Run, Stage } from "./types" */

const STATISTICS = ["p50", "p90", "p99", "mean"];
/** A stage with this share of the best throughput counts as just as good. */
const NEARLY_BEST_SHARE = 0.95;
/** Where this share of a stage's requests failed, the errors are the answer and come first. */
const ERRORS_FIRST_RATE = 0.5;
/** The notes of more runs than this are folded, so that the charts stay near the top. */
const MAX_OPEN_RUNS = 2;

/** @type {Report} */
const report = JSON.parse(document.getElementById("data")?.textContent ?? "");
const filters = filtersOf(report);
const colourOfCurve = curveColours(report.stages);
const systemDark = matchMedia("(prefers-color-scheme: dark)");
/** @type {{stage?: Stage | undefined, statistic: number, dark?: boolean}} */
const choices = { statistic: 0 };

/** @param {Partial<typeof choices>} made */
function choose(made) {
  Object.assign(choices, made);
  draw();
}

/**
 * The stage to open with: the knee or the best arm, or else the lightest load that met its targets and has nearly the best
 * throughput. Heavier ones only add waiting.
 * @param {Stage[]} stages
 */
function mainStage(stages) {
  const rate = (/** @type {Stage} */ { figures }) =>
    figures.output_tokens_per_s ?? figures.requests_per_s ?? 0;
  const met = stages.filter((stage) => stage.met);
  const candidates = met.length > 0 ? met : stages;
  const enough = Math.max(...candidates.map(rate)) * (met.length > 0 ? 1 : NEARLY_BEST_SHARE);
  const best = candidates.filter((stage) => rate(stage) >= enough);
  best.sort((a, b) => (a.level ?? 0) - (b.level ?? 0) || rate(b) - rate(a));
  return stages.find((stage) => stage.knee || stage.best) ?? best[0];
}

/**
 * Nothing where there is no content.
 * @param {string} title
 * @param {Child[]} content
 * @param {Child} [control]
 */
function section(title, content, control) {
  return (
    content.flat().some(Boolean) &&
    el("section", "", el("header", "", el("h2", "", title), control), ...content)
  );
}

/**
 * Blocks as cards, with a new card at each heading.
 * @param {Block[]} blocks
 */
function cards(blocks) {
  /** @type {HTMLElement[]} */
  const made = [];
  for (const block of blocks) {
    if (block.kind === "heading" || made.length === 0) made.push(el("div", "card"));
    made.at(-1)?.append(blockOf(block));
  }
  return made;
}

/**
 * Each run's `content`, under its name where there are several.
 * @param {Run[]} runs
 * @param {(run: Run) => HTMLElement[]} content
 */
function perRun(runs, content) {
  const filled = runs.map((run) => ({ run, parts: content(run) })).filter(({ parts }) => parts.length > 0);
  return filled.flatMap(({ run, parts }) => {
    if (report.runs.length === 1) return parts;
    const details = el("details", "", el("summary", "", run.name), parts);
    details.open = filled.length <= MAX_OPEN_RUNS;
    return [details];
  });
}

/** @param {boolean} dark */
function pageHeader(dark) {
  const theme = el("button", "", dark ? "Light" : "Dark");
  theme.id = "theme";
  theme.addEventListener("click", () => choose({ dark: !dark }));
  const only = report.runs.length === 1 ? report.runs[0] : undefined;
  const when =
    only?.started_ms &&
    new Date(only.started_ms).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  const simulated = report.runs.filter((run) => run.simulated).length;
  const which = simulated < report.runs.length ? "some of these figures" : "these figures";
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
      simulated > 0 && el("span", "chip caution", `SIMULATED: ${which} describe no real hardware`),
      report.caution && el("span", "chip caution", report.caution),
      Object.entries(only?.tags ?? {}).map(([key, value]) => el("span", "chip", `${key} = ${value}`)),
    ),
  );
}

/** @param {Stage} stage */
function headline({ tiles, error }) {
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

/**
 * @param {Stage[]} stages
 * @param {Stage} chosen
 */
function stageTable(stages, chosen) {
  const rows = report.overview.rows.flatMap((row, index) => {
    const stage = report.stages[index];
    if (!stage || !stages.includes(stage)) return [];
    const line = tableRow(report.overview, row);
    line.className = stage === chosen ? "choice chosen" : "choice";
    line.addEventListener("click", () => choose({ stage }));
    return [line];
  });
  const table = el("div", "card", tableOf(report.overview, rows));
  table.id = "stages";
  return table;
}

/** @param {Stage} stage */
function sessionParts(stage) {
  const timelines = sessionCharts(stage);
  const hint =
    timelines.length > 0 &&
    el("p", "faint", "Drag across a timeline to zoom in, and double-click to zoom out.");
  return [cards(stage.sessions), pauseChart(stage), timelines, hint];
}

/** @param {Run} run */
function runDetails({ command, facts }) {
  const list = el("dl", "", ...facts.map(([name, value]) => [el("dt", "faint", name), el("dd", "", value)]));
  return command || facts.length > 0 ? [el("div", "card", command && el("pre", "", command), list)] : [];
}

/**
 * @param {Stage[]} stages
 * @param {Stage} chosen
 * @param {Run[]} runs
 */
function results(stages, chosen, runs) {
  const several = stages.length > 1;
  const labels = stages.map((stage) => stage.label || stage.load);
  const stagePicker = (/** @type {string} */ id) =>
    report.stages.length > 1 &&
    picker(id, "Stage", labels, stages.indexOf(chosen), (index) => choose({ stage: stages[index] }));
  const curves = curveCharts(stages, STATISTICS[choices.statistic] ?? "", colourOfCurve, chosen);
  const statisticPicker = picker("pick", "Latency", STATISTICS, choices.statistic, (statistic) =>
    choose({ statistic }),
  );
  const overview = [
    section("Latency against throughput", curves, statisticPicker),
    section("Stages", [several && stageTable(stages, chosen)]),
  ];
  const underOneLoad = stages.every((stage) => stage.load === chosen.load);
  const errors = section(
    "Errors",
    perRun(runs, (run) => run.errors.filter(({ kind }) => kind !== "heading").map(blockOf)),
  );
  const errorsFirst = stages.some((stage) => (stage.figures.error_rate ?? 0) >= ERRORS_FIRST_RATE);
  return [
    section("Throughput against speed", frontierChart(report.frontier, stages, colourOfCurve, chosen)),
    section(
      "The arms, pair by pair",
      perRun(runs, (run) => cards(run.arms)),
    ),
    report.stages.length > 1 && el("div", "filters", stagePicker("headline-stage")),
    headline(chosen),
    errorsFirst && errors,
    section(
      "Diagnosis",
      perRun(runs, (run) => run.diagnosis.map(blockOf)),
    ),
    section(
      "Warnings",
      perRun(runs, (run) => run.warnings.map(blockOf)),
    ),
    underOneLoad ? overview.reverse() : overview,
    el(
      "div",
      "",
      several && el("div", "filters pinned", stagePicker("detail-stage")),
      section("Distributions", distributionCharts(chosen, stages)),
      section("Over time", timeCharts(chosen)),
      section("Where the time went", cards(chosen.phases)),
      section("Sessions", sessionParts(chosen)),
      section("Request timeline", [timelineChart(chosen)]),
      section("All figures", cards(chosen.tables)),
    ),
    !errorsFirst && errors,
  ];
}

function draw() {
  const dark = choices.dark ?? systemDark.matches;
  document.documentElement.classList.toggle("dark", dark);
  const [focused, scrolled] = [document.activeElement?.id, scrollY];
  disposeCharts();
  const stages = report.stages.filter((stage) => passes(filters, stage));
  const chosen = stages.find((stage) => stage === choices.stage) ?? mainStage(stages);
  const runs = report.runs.filter(
    (_, index) => report.runs.length === 1 || stages.some((stage) => stage.run === index),
  );
  const nothing = el(
    "p",
    "item",
    report.stages.length > 0 ? "No stage matches these filters." : "No stage ran.",
  );
  const main = el(
    "main",
    "",
    pageHeader(dark),
    filterBar(filters, draw),
    perRun(runs, (run) => run.verdicts.map(blockOf)),
    ...(chosen ? results(stages, chosen, runs) : [nothing]),
    section(report.runs.length > 1 ? "The runs" : "Repeat this run", perRun(runs, runDetails)),
  );
  document.querySelector("main")?.remove();
  document.body.append(main);
  scrollTo(0, scrolled);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

systemDark.addEventListener("change", draw);
draw();
