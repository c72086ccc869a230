// Builds elements. Text only ever enters the page as text nodes, so no name or message can become markup.

/** @import { Block, Child, Row, Span, Table } from "./types" */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...Child} children Absent ones are left out.
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/** @param {Span} span */
export function spanOf([text, tone]) {
  return el("span", tone, text);
}

/**
 * @param {Table} table
 * @returns {HTMLTableRowElement[]}
 */
function headRows({ columns }) {
  const groups = el("tr", "groups");
  columns.forEach(({ group }, index) => {
    const last = groups.cells[groups.cells.length - 1];
    if (last && columns[index - 1]?.group === group) last.colSpan += 1;
    else groups.append(el("th", group && "group", el("span", "", group)));
  });
  const titles = columns.map(({ title, numeric }) => el("th", numeric ? "numeric" : "", title));
  return [...(columns.some(({ group }) => group) ? [groups] : []), el("tr", "", titles)];
}

/**
 * @param {Table} table
 * @param {Row} row
 */
export function tableRow({ columns }, { cells, rest }) {
  const filled = cells.map((cell, index) => el("td", columns[index]?.numeric ? "numeric" : "", spanOf(cell)));
  const words = rest && el("td", "rest", spanOf(rest));
  if (words) words.colSpan = Math.max(1, columns.length - cells.length);
  return el("tr", "", filled, words);
}

/**
 * @param {Table} table
 * @param {HTMLTableRowElement[]} rows
 */
export function tableOf(table, rows = table.rows.map((row) => tableRow(table, row))) {
  const scroller = el(
    "div",
    "scroll",
    el("table", "", el("thead", "", headRows(table)), el("tbody", "", rows)),
  );
  scroller.tabIndex = 0;
  return scroller;
}

/**
 * @param {Block} block
 * @returns {HTMLElement}
 */
export function blockOf(block) {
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
      return tableOf(block);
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
