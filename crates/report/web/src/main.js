// Lays out the page, the answer first, and draws it again whenever the reader makes a choice.

import { addressOf, readAddress, stageId } from "./address.js";
import { capacityChart } from "./capacity.js";
import { disposeCharts, fitCharts } from "./chart.js";
import { filterBar, filtersOf, passes, picker } from "./controls.js";
import { curveCharts } from "./curves.js";
import { distributionCharts } from "./distributions.js";
import { el } from "./dom.js";
import { number } from "./format.js";
import { frontierChart } from "./frontier.js";
import { cards, headline, items, pageHeader, runDetails, section } from "./layout.js";
import { depthCharts, scatterCharts } from "./lengths.js";
import { phaseChart } from "./phases.js";
import { pauseChart, sessionCharts } from "./sessions.js";
import { phone, tableOf } from "./tables.js";
import { curveColours } from "./theme.js";
import { timeCharts, timelineChart } from "./time.js";
import { trendCharts } from "./trends.js";

/** @import { Child, Report, Run, Stage, View } from "./types" */

const STATISTICS = ["p50", "p90", "p95", "p99", "mean"];
/** A stage with this share of the best throughput counts as just as good. */
const NEARLY_BEST_SHARE = 0.95;
/** Where this share of a stage's requests failed, the errors are the answer and come first. */
const ERRORS_FIRST_RATE = 0.5;
/** The notes of more runs than this are folded. */
const MAX_OPEN_RUNS = 2;

/** @type {Report} */
const report = JSON.parse(document.getElementById("data")?.textContent ?? "");
const isOverlay = report.runs.length > 1;
const filters = filtersOf(report);
const colourOfCurve = curveColours(report.stages);
const systemDark = matchMedia("(prefers-color-scheme: dark)");
/** @type {ReturnType<typeof readAddress> & {dark?: boolean, printing?: boolean}} */
const choices = readAddress(filters);

/** @param {Partial<typeof choices>} made */
function choose(made) {
  Object.assign(choices, made);
  const address = addressOf(filters, choices);
  if (address !== (location.hash || "#")) history.replaceState(null, "", address);
  draw();
}

/**
 * The stage to open with: the knee, the best arm or the best load, or else the lightest load that met its targets and
 * has nearly the best throughput. Heavier ones only add waiting.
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
 * Each run's `content`, under its name where there are several.
 * @param {Run[]} runs
 * @param {(run: Run) => (HTMLElement | false)[]} content
 */
function perRun(runs, content) {
  const filled = runs.map((run) => ({ run, parts: content(run) })).filter(({ parts }) => parts.length > 0);
  return filled.flatMap(({ run, parts }) => {
    if (!isOverlay) return parts;
    const details = el("details", "", el("summary", "", run.name), parts);
    details.open = filled.length <= MAX_OPEN_RUNS || Boolean(choices.printing);
    return [details];
  });
}

/** @param {View} view */
function stageTable({ stages, chosen }) {
  const rows = report.overview.rows.filter((_, index) =>
    stages.some((stage) => stage === report.stages[index]),
  );
  const table = tableOf({ ...report.overview, rows }, "stages", (row, index) => {
    const stage = stages[index];
    if (!stage) return;
    const pick = () => choose({ stage: stageId(stage) });
    row.className = stage === chosen ? "choice chosen" : "choice";
    row.id = `row-${stageId(stage)}`;
    row.tabIndex = 0;
    row.addEventListener("click", pick);
    row.addEventListener("keydown", (event) => event.key === "Enter" && pick());
  });
  const card = el("div", "card", table, items(report.overview_legend));
  card.id = "stages";
  return card;
}

/**
 * The list of stages, and a link to the chosen one.
 * @param {string} id
 * @param {View} view
 */
function stagePicker(id, { stages, chosen }) {
  const link = el("a", "permalink", "Link to this stage");
  link.href = addressOf(filters, { ...choices, stage: stageId(chosen) });
  const labels = stages.map((stage) => stage.label || stage.load);
  const pick = (/** @type {number} */ index) => choose({ stage: stageId(stages[index] ?? chosen) });
  return [picker(id, "Stage", labels, stages.indexOf(chosen), pick), link];
}

/** @param {Stage} stage */
function sessionParts(stage) {
  const timelines = sessionCharts(stage);
  const hint =
    timelines.length > 0 &&
    el("p", "faint", "Drag across a timeline to zoom in, and double-click to zoom out.");
  return [cards(stage.sessions), pauseChart(stage), timelines, hint];
}

/** @param {View} view */
function errorSection({ stages, chosen }) {
  const elsewhere = stages.reduce((sum, stage) => sum + (stage === chosen ? 0 : stage.failed), 0);
  const own = chosen.failed > 0 ? "These are this stage's." : "This stage had none.";
  const others =
    elsewhere > 0 && el("p", "faint", `${own} In the other stages, ${number(elsewhere)} failed.`);
  return section("Errors", [items(chosen.errors), others]);
}

/**
 * The charts and the table that span stages.
 * @param {View} view
 * @param {Run[]} runs
 * @returns {Child[]}
 */
function acrossStages(view, runs) {
  const { stages, chosen } = view;
  const statistic = STATISTICS.find((it) => it === (choices.statistic ?? report.target_statistic)) ?? "p50";
  const statisticPicker = picker("pick", "Latency", STATISTICS, STATISTICS.indexOf(statistic), (index) =>
    choose({ statistic: STATISTICS[index] ?? null }),
  );
  const searched = (/** @type {Run} */ run) =>
    run.capacity
      ? [...capacityChart(run.capacity, report.runs.indexOf(run), view), ...items(run.evidence)]
      : [];
  // A search jumps to and fro between loads, and has a chart of its own.
  const onCurves = stages.filter((stage) => !report.runs[stage.run]?.capacity);
  const hasLoads = stages.some((stage) => stage.load !== chosen.load);
  const curves = section(
    "Latency against throughput",
    curveCharts({ ...view, stages: onCurves }, statistic),
    statisticPicker,
  );
  const table = section("Stages", [stages.length > 1 && stageTable(view)]);
  const depths = section("Speed against context depth", [
    depthCharts(view),
    cards(report.depth_table.slice(1), "depth"),
  ]);
  return [
    section("Throughput against speed", frontierChart(report.frontier, view)),
    section("The limit", perRun(runs, searched)),
    section(
      "The arms, pair by pair",
      perRun(runs, (run) => cards(run.arms)),
    ),
    ...(hasLoads ? [curves, table, depths] : [depths, table, curves]),
  ];
}

/**
 * @param {View} view
 * @param {Run[]} runs
 */
function results(view, runs) {
  const { stages, chosen } = view;
  const errorsFirst = (chosen.figures.error_rate ?? 0) >= ERRORS_FIRST_RATE;
  const hasSchedule = chosen.steps.length > 0;
  const overTime = section("Over time", [cards(chosen.steps), ...timeCharts(view)]);
  const notes = [
    section("Diagnosis", [perRun(runs, (run) => items(run.diagnosis)), phaseChart(stages)]),
    section(
      "Warnings",
      perRun(runs, (run) => items(run.warnings)),
    ),
  ];
  const ofStage = el(
    "div",
    "",
    stages.length > 1 && el("div", "filters pinned", stagePicker("stage", view)),
    headline(chosen),
    errorsFirst && errorSection(view),
    hasSchedule && overTime,
    report.stages.length === 1 && notes,
    section("Distributions", distributionCharts(view)),
    section("The slowest requests", [cards(chosen.slowest, "slowest requests"), scatterCharts(view)]),
    !hasSchedule && overTime,
    section("Where the time went", cards(chosen.phases)),
    section("Sessions", sessionParts(chosen)),
    section("Request timeline", [timelineChart(chosen)]),
    section("All figures", cards(chosen.tables)),
    !errorsFirst && errorSection(view),
  );
  return [...acrossStages(view, runs), report.stages.length > 1 && notes, ofStage];
}

/**
 * A line that points to the warnings, where charts come before them.
 * @param {Run[]} runs
 */
function warningCount(runs) {
  const count = runs
    .flatMap((run) => run.warnings)
    .filter((it) => it.kind === "item" && it.lead[1] === "warn").length;
  const text = count === 1 ? "One warning below bears" : `${count} warnings below bear`;
  return count > 0 && report.stages.length > 1 && el("p", "warn", `${text} on these figures.`);
}

function draw() {
  const dark = !choices.printing && (choices.dark ?? systemDark.matches);
  document.documentElement.classList.toggle("dark", dark);
  document.documentElement.classList.toggle("printing", Boolean(choices.printing));
  const [focused, scrolled] = [document.activeElement?.id, scrollY];
  disposeCharts();
  const stages = report.stages.filter((stage) => passes(filters, stage));
  const chosen = stages.find((stage) => stageId(stage) === choices.stage) ?? mainStage(stages);
  const runs = report.runs.filter((_, index) => !isOverlay || stages.some((stage) => stage.run === index));
  const nothing = el(
    "p",
    "item",
    report.stages.length > 0 ? "No stage matches these filters." : "No stage ran.",
  );
  const verdicts = perRun(runs, (run) => items(run.verdicts));
  const main = el(
    "main",
    "",
    pageHeader(report, dark, () => choose({ dark: !dark })),
    el("div", "answer", isOverlay ? items(report.answer) : verdicts, warningCount(runs)),
    section("From run to run", trendCharts(report)),
    filterBar(filters, () => choose({})),
    ...(chosen ? results({ stages, chosen, colourOf: colourOfCurve }, runs) : [nothing]),
    isOverlay && section("Each run's answer", verdicts),
    section(isOverlay ? "The runs" : "Repeat this run", perRun(runs, runDetails)),
  );
  document.querySelector("main")?.remove();
  document.body.append(main);
  fitCharts();
  scrollTo(0, scrolled);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

// Paper is narrow and light too, but the page has been drawn for it by then.
for (const query of [systemDark, phone]) query.addEventListener("change", () => choices.printing || draw());
addEventListener("hashchange", () => choose(readAddress(filters)));
addEventListener("beforeprint", () => choose({ printing: true }));
addEventListener("afterprint", () => choose({ printing: false }));
draw();
