// The controls: drop-down lists, and the filters by run, model and tag that are made of them.

import { el } from "./dom.js";

/** @import { Report, Stage } from "./types" */
/** @typedef {{name: string, values: string[], of: (stage: Stage) => string, chosen: string | undefined}} Filter */

/**
 * A labelled list. Its `id` lets it keep the focus when the page is drawn again.
 * @param {string} id
 * @param {string} name
 * @param {string[]} labels
 * @param {number} chosen
 * @param {(index: number) => void} choose
 */
export function picker(id, name, labels, chosen, choose) {
  const select = el("select", "", ...labels.map((label) => el("option", "", label)));
  select.id = id;
  select.ariaLabel = name;
  select.selectedIndex = chosen;
  select.addEventListener("change", () => choose(select.selectedIndex));
  return el("label", "picker", el("span", "", name), select);
}

/**
 * A filter for each thing in which the stages differ.
 * @param {Report} report
 * @returns {Filter[]}
 */
export function filtersOf({ runs, stages }) {
  const tags = runs.map((run) => new Map(Object.entries(run.tags)));
  const keys = [...new Set(tags.flatMap((pairs) => [...pairs.keys()]))].sort();
  /** @type {Pick<Filter, "name" | "of">[]} */
  const all = [
    { name: "Model", of: (stage) => stage.model },
    ...keys.map((key) => ({
      name: key,
      of: (/** @type {Stage} */ stage) => tags[stage.run]?.get(key) ?? "(none)",
    })),
    { name: "Run", of: (stage) => runs[stage.run]?.name ?? "" },
  ];
  const filters = all.map((filter) => ({
    ...filter,
    values: [...new Set(stages.map(filter.of))],
    chosen: undefined,
  }));
  return filters.filter(({ values }) => values.length > 1);
}

/**
 * @param {Filter[]} filters
 * @param {Stage} stage
 */
export function passes(filters, stage) {
  return filters.every(({ of, chosen }) => chosen === undefined || of(stage) === chosen);
}

/**
 * @param {Filter[]} filters
 * @param {() => void} changed
 */
export function filterBar(filters, changed) {
  const pickers = filters.map((filter, index) => {
    const chosen = filter.chosen === undefined ? 0 : filter.values.indexOf(filter.chosen) + 1;
    return picker(`filter-${index}`, filter.name, ["All", ...filter.values], chosen, (option) => {
      filter.chosen = filter.values[option - 1];
      changed();
    });
  });
  return pickers.length > 0 && el("div", "filters", pickers);
}
