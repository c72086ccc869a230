// Saves a chart as an image and a table as CSV, without a request.

import { el } from "./dom.js";
import { colour, font } from "./theme.js";

/** @import { Key, Table } from "./types" */

const IMAGE_MARGIN = 12;
const IMAGE_LINE_HEIGHT = 20;

/**
 * A small button that saves what `make` gives.
 * @param {string} label
 * @param {string} title Says what is saved, and names the file.
 * @param {() => Promise<Blob | null> | Blob} make
 */
export function saveButton(label, title, make) {
  const button = el("button", "save", label);
  button.ariaLabel = `Save as ${label}: ${title}`;
  button.addEventListener("click", async () => {
    const blob = await make();
    if (!blob) return;
    const link = el("a");
    link.href = URL.createObjectURL(blob);
    const name = title
      .toLowerCase()
      .replace(/[^a-z0-9]+/g, "-")
      .replace(/^-|-$/g, "");
    link.download = `${name.slice(0, 60) || "table"}.${label.toLowerCase()}`;
    link.click();
    URL.revokeObjectURL(link.href);
  });
  return button;
}

/**
 * A spreadsheet would run text that starts like a formula, so that gets a leading quote. A signed number does not.
 * @param {string} text
 */
function csvField(text) {
  const isFormula =
    /^\s*[=+@-]/.test(text) && !/^[+-][\d.,∞]+(%| pt)?( to [+-]?[\d.,∞]+(%| pt)?)?$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

/** @param {Table} table */
export function csvOf({ columns, rows }) {
  const titles = columns.map(({ group, title }) => `${group} ${title}`.trim());
  const lines = rows.map(({ cells, rest }) => [...cells, ...(rest ? [rest] : [])].map(([text]) => text));
  const text = [titles, ...lines].map((line) => `${line.map(csvField).join(",")}\r\n`).join("");
  // Without a byte order mark, Excel does not read it as UTF-8.
  return new Blob(["\ufeff", text], { type: "text/csv" });
}

/**
 * The chart under its title and its legend.
 * @param {HTMLCanvasElement} chart
 * @param {string} title
 * @param {Key[]} keys
 * @returns {Promise<Blob | null>}
 */
export function imageOf(chart, title, keys) {
  const [canvas, px] = [el("canvas"), devicePixelRatio];
  const ctx = canvas.getContext("2d");
  if (!ctx) return Promise.resolve(null);
  ctx.font = `bold ${font(13)}`;
  const width = Math.max(chart.width / px, ctx.measureText(title).width + 2 * IMAGE_MARGIN);
  ctx.font = font(12);
  let [x, y] = [width, IMAGE_LINE_HEIGHT];
  const placed = keys.map((key) => {
    const needed = ctx.measureText(key.name).width + 28;
    if (x + needed > width) [x, y] = [IMAGE_MARGIN, y + IMAGE_LINE_HEIGHT];
    x += needed;
    return { ...key, x: x - needed, y };
  });
  const top = y + IMAGE_MARGIN;
  [canvas.width, canvas.height] = [width * px, (top + IMAGE_MARGIN) * px + chart.height];
  ctx.fillStyle = colour("card");
  ctx.fillRect(0, 0, canvas.width, canvas.height);
  ctx.drawImage(chart, 0, top * px);
  ctx.scale(px, px);
  ctx.fillStyle = colour("text");
  ctx.font = `bold ${font(13)}`;
  ctx.fillText(title, IMAGE_MARGIN, IMAGE_LINE_HEIGHT);
  ctx.font = font(12);
  for (const key of placed) {
    ctx.fillStyle = key.colour;
    ctx.fillRect(key.x, key.y - 9, 9, 9);
    ctx.fillStyle = colour("text");
    ctx.fillText(key.name, key.x + 14, key.y);
  }
  return new Promise((resolve) => canvas.toBlob(resolve));
}
