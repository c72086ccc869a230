// Keeps the reader's choices in the page's address, so that a reload or a link brings them back.

/** @import { Stage } from "./types" */
/** @import { Filter } from "./controls.js" */

/** @param {Stage} stage A stage's index in its run, after that run's number in an overlay. */
export function stageId({ run, index }) {
  return run > 0 ? `${run}.${index}` : String(index);
}

/**
 * Sets the filters from the address, and returns its other choices.
 * @param {Filter[]} filters
 */
export function readAddress(filters) {
  const saved = new URLSearchParams(location.hash.slice(1));
  for (const filter of filters)
    filter.chosen = filter.values.find((value) => value === saved.get(`by-${filter.name}`));
  return { stage: saved.get("stage"), statistic: saved.get("latency") };
}

/**
 * The part of the address from its `#` on.
 * @param {Filter[]} filters
 * @param {ReturnType<typeof readAddress>} choices
 */
export function addressOf(filters, { stage, statistic }) {
  const pairs = [
    ["stage", stage],
    ["latency", statistic],
    ...filters.map(({ name, chosen }) => [`by-${name}`, chosen]),
  ];
  return `#${new URLSearchParams(pairs.flatMap(([key, value]) => (key && typeof value === "string" ? [[key, value]] : [])))}`;
}
