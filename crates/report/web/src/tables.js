// Tables, and the other blocks of text that the report's data holds.

import { el, spanOf } from "./dom.js";
import { csvOf, saveButton } from "./save.js";

/** @import { Block, Column, Row, Span, Table } from "./types" */

export const phone = matchMedia("(max-width: 600px)");
/** A table with more is set smaller, so that it still fits a desktop or a page. */
const MAX_ROOMY_COLUMNS = 13;

/**
 * For a narrow screen: the labels as one column, then the verdict, then the figures that matter most.
 * @param {Table} table
 * @returns {Table}
 */
function forPhone({ columns, rows }) {
  const firstFigure = columns.findIndex(({ numeric, title }) => numeric || title === "Verdict");
  const labels = Math.max(1, firstFigure);
  const rank = (/** @type {Column} */ { title, drop_order }) => (/^verdict$/i.test(title) ? -1 : drop_order);
  const others = columns.map((column, index) => ({ column, index })).slice(labels);
  others.sort((a, b) => rank(a.column) - rank(b.column));
  const title = columns.slice(0, labels).map((column) => column.title);
  const row = (/** @type {Row} */ { cells, rest }) => {
    const texts = cells.slice(0, labels).map(([text]) => text);
    /** @type {Span} */
    const label = [texts.filter(Boolean).join(", "), cells[0]?.[1] ?? "plain"];
    return { cells: [label, ...others.flatMap(({ index }) => cells.slice(index, index + 1))], rest };
  };
  const first = { group: "", title: title.join(", "), numeric: false, drop_order: 0 };
  return { columns: [first, ...others.map(({ column }) => column)], rows: rows.map(row) };
}

/** @param {Table} table */
function headRows({ columns }) {
  const groups = el("tr", "groups");
  columns.forEach(({ group }, index) => {
    const last = groups.cells[groups.cells.length - 1];
    // The first column stays in view by itself, so its cell spans no other.
    if (last && index > 1 && columns[index - 1]?.group === group) last.colSpan += 1;
    else groups.append(el("th", group && "group", el("span", "", group)));
  });
  const titles = columns.map(({ title, numeric }) => el("th", numeric ? "numeric" : "", title));
  return [...(columns.some(({ group }) => group) ? [groups] : []), el("tr", "", titles)];
}

/**
 * @param {Table} table
 * @param {Row} row
 */
function tableRow({ columns }, { cells, rest }) {
  const filled = cells.map((cell, index) => el("td", columns[index]?.numeric ? "numeric" : "", spanOf(cell)));
  const words = rest && el("td", "rest", spanOf(rest));
  if (words) words.colSpan = Math.max(1, columns.length - cells.length);
  return el("tr", "", filled, words);
}

/**
 * @param {Table} table
 * @param {string} title
 * @param {(row: HTMLTableRowElement, index: number) => void} [decorate]
 */
export function tableOf(table, title, decorate) {
  const shown = phone.matches ? forPhone(table) : table;
  const rows = shown.rows.map((row) => tableRow(shown, row));
  if (decorate) rows.forEach(decorate);
  const scroller = el(
    "div",
    "scroll",
    el(
      "table",
      shown.columns.length > MAX_ROOMY_COLUMNS ? "wide" : "",
      el("thead", "", headRows(shown)),
      el("tbody", "", rows),
    ),
  );
  scroller.tabIndex = 0;
  return el(
    "div",
    "table",
    scroller,
    saveButton("CSV", title || "table", () => csvOf(table)),
  );
}

/**
 * @param {Block} block
 * @param {string} [title] Names a table's file.
 * @returns {HTMLElement}
 */
export function blockOf(block, title = "") {
  switch (block.kind) {
    case "heading":
      return el("h3", "", block.text[0]);
    case "text":
      return el("p", "", ...block.spans.map((span) => [spanOf(span), " "]));
    case "item": {
      const advice = block.advice && el("span", "advice", block.advice[0]);
      return el("p", `item is-${block.lead[1]}`, spanOf(block.lead), " ", spanOf(block.text), advice);
    }
    case "table":
      return tableOf(block, title);
    case "bars": {
      const rows = block.bars.flatMap(({ label, value, share }) => {
        const fill = el("div", "fill");
        fill.style.width = `${Math.max(0, Math.min(100, share * 100))}%`;
        return [
          spanOf(label),
          spanOf(value),
          el("span", "faint", `${(share * 100).toFixed(1)}%`),
          el("div", "", fill),
        ];
      });
      return el("div", "bars", rows);
    }
  }
}
