// Does with a report what a reader would, and prints what came of it as JSON for `tests/cli/html/` to judge.
//
// Usage: node test/reader.js REPORT.html ACTION...

import { readFileSync } from "node:fs";
import { openBrowser } from "./open.js";

const [file = "", ...wanted] = process.argv.slice(2);
const { browser, page, url, requests, problems } = await openBrowser(file);
const [DESKTOP, PHONE] = [
  { width: 1200, height: 900 },
  { width: 390, height: 844 },
];

// A canvas keeps no record of what was drawn on it, so each notes its texts and the colours of its hollow points.
await page.addInitScript(() => {
  const context = CanvasRenderingContext2D.prototype;
  const { fillText, arc, stroke } = context;
  /** @type {(canvas: HTMLCanvasElement, key: string, value: string) => void} */
  const note = ({ dataset }, key, value) => {
    dataset[key] = `${dataset[key] ?? ""}${value}\n`;
  };
  let isArc = false;
  context.fillText = function (text, x, y) {
    note(this.canvas, "texts", text);
    document.body.dataset.texts = this.canvas.dataset.texts;
    fillText.call(this, text, x, y);
  };
  context.arc = function (...values) {
    isArc = true;
    arc.apply(this, values);
  };
  const { beginPath } = context;
  context.beginPath = function () {
    isArc = false;
    beginPath.call(this);
  };
  context.stroke = /** @this {CanvasRenderingContext2D} */ function (/** @type {unknown[]} */ ...path) {
    if (isArc && path.length === 0) note(this.canvas, "rings", String(this.strokeStyle));
    Reflect.apply(stroke, this, path);
  };
});

/** @param {{width: number, height: number}} size */
async function open(size) {
  await page.setViewportSize(size);
  await page.goto("about:blank");
  await page.goto(url);
  await settle();
}

function settle() {
  return page.evaluate(async () => {
    for (let frame = 0; frame < 3; frame += 1) await new Promise(requestAnimationFrame);
  });
}

/** @param {string} title */
function sectionText(title) {
  return page
    .locator("section", { has: page.getByRole("heading", { name: title, exact: true }) })
    .allTextContents();
}

/** @param {import("playwright-core").Locator} button */
async function saved(button) {
  const [download] = await Promise.all([page.waitForEvent("download"), button.click()]);
  return { name: download.suggestedFilename(), bytes: readFileSync(await download.path()) };
}

/** @param {{width: number, height: number}} size */
async function firstScreen(size) {
  await open(size);
  return page.evaluate(() => {
    const isInView = (/** @type {Element} */ element) =>
      element.getBoundingClientRect().bottom <= innerHeight;
    const shown = [...document.querySelectorAll(".answer p, .tile")].filter(isInView);
    const text = shown.map((element) => element.textContent).join(" ");
    return { text, firstChartTop: document.querySelector(".plot")?.getBoundingClientRect().top };
  });
}

/** @type {Record<string, () => Promise<unknown>>} */
const ACTIONS = {
  desktop: () => firstScreen(DESKTOP),
  phone: () => firstScreen(PHONE),

  /** Every chart's title, texts and hollow points, every legend's entries, and the rows of the table of stages. */
  async contents() {
    await open(DESKTOP);
    return page.evaluate(() => {
      const all = (/** @type {string} */ selector) => [...document.querySelectorAll(selector)];
      const lines = (text = "") => [...new Set(text.split("\n").filter(Boolean))];
      const charts = all(".plot").map((plot) => {
        const { texts, rings } = plot.querySelector("canvas")?.dataset ?? {};
        return { title: plot.ariaLabel, texts: lines(texts), rings: lines(rings) };
      });
      const hex = (/** @type {Element | null} */ swatch) => {
        const parts = swatch ? (getComputedStyle(swatch).backgroundColor.match(/\d+/g) ?? []) : [];
        return `#${parts
          .slice(0, 3)
          .map((part) => Number(part).toString(16).padStart(2, "0"))
          .join("")}`;
      };
      const keys = all(".legend span").map((key) => ({
        name: key.textContent,
        colour: hex(key.querySelector("i")),
      }));
      const cells = (/** @type {Element} */ row) => [...row.children].map((cell) => cell.textContent);
      const [head, rows] = [all("#stages thead tr").map(cells), all("#stages tbody tr").map(cells)];
      return { charts, keys, head, rows, text: document.querySelector("main")?.textContent };
    });
  },

  /** What the section on errors says for each stage. */
  async errors() {
    await open(DESKTOP);
    const picker = page.getByLabel("Stage", { exact: true });
    const texts = [];
    for (let index = 0; index < (await picker.locator("option").count()); index += 1) {
      await picker.selectOption({ index });
      texts.push((await sectionText("Errors")).join(""));
    }
    return texts;
  },

  /** The hover values of the chart of TTFT over time, at its left edge and at its first value. */
  async edge() {
    await open(DESKTOP);
    const plot = page
      .locator("section", { hasText: "Over time" })
      .getByLabel("Time to first token", { exact: true });
    await plot.locator(".u-over").hover({ position: { x: 1, y: 40 } });
    await settle();
    const atEdge = await plot.locator(".tip b").allTextContents();
    await plot.focus();
    const byKeys = [];
    for (let press = 0; press < 20; press += 1) {
      await page.keyboard.press("ArrowRight");
      byKeys.push(await plot.locator(".tip b").first().textContent());
    }
    return { atEdge, byKeys };
  },

  /** The headings of the table of stages that a phone shows, and its first cell after scrolling to the end. */
  async narrow() {
    await open(PHONE);
    return page.locator("#stages .scroll").evaluate((scroller) => {
      const isInView = (/** @type {Element} */ cell) => {
        const [own, frame] = [cell.getBoundingClientRect(), scroller.getBoundingClientRect()];
        return own.left >= frame.left - 1 && own.right <= frame.right + 1;
      };
      const inView = () =>
        [...scroller.querySelectorAll("tbody tr:last-child td")]
          .filter(isInView)
          .map((cell) => cell.textContent);
      const before = inView();
      scroller.scrollLeft = scroller.scrollWidth;
      return { before, scrolled: scroller.scrollLeft, after: inView() };
    });
  },

  /** Saves the first chart and the table of stages. */
  async save() {
    await open(DESKTOP);
    const image = await saved(page.locator("figure .save").first());
    const texts = await page.evaluate(() => document.body.dataset.texts);
    const table = await saved(page.locator("#stages .save"));
    const lacking = await page.locator("figure:not(:has(.save)), .table:not(:has(.save))").count();
    const isPng = image.bytes.subarray(1, 4).toString() === "PNG";
    return { names: [image.name, table.name], isPng, texts, csv: table.bytes.toString(), lacking };
  },

  /** How many charts show a value once they have the focus and a key is pressed, of how many. */
  async keyboard() {
    await open(DESKTOP);
    const plots = await page.locator(".plot:visible").all();
    let answered = 0;
    for (const plot of plots) {
      await plot.focus();
      await page.keyboard.press("ArrowRight");
      answered += await plot.locator(".tip:visible").count();
    }
    return [answered, plots.length];
  },

  /** The stage that is shown after choosing the first and reloading, and after following the link to it. */
  async reload() {
    await open(DESKTOP);
    const shown = () =>
      page
        .getByLabel("Stage", { exact: true })
        .evaluate((list) => /** @type {HTMLSelectElement} */ (list).value);
    const atFirst = await shown();
    await page.locator("#stages tbody tr").first().press("Enter");
    const [chosen, link] = [await shown(), await page.locator(".permalink").getAttribute("href")];
    await page.reload();
    const reloaded = await shown();
    await page.goto("about:blank");
    await page.goto(url + link);
    return { atFirst, chosen, reloaded, linked: await shown() };
  },

  /** The page as it is printed from the dark theme. */
  async print() {
    await page.emulateMedia({ colorScheme: "dark" });
    await open(DESKTOP);
    await page.evaluate(() => dispatchEvent(new Event("beforeprint")));
    await page.emulateMedia({ media: "print" });
    const seen = await page.evaluate(() => {
      const all = (/** @type {string} */ selector) => [...document.querySelectorAll(selector)];
      const keepsColour = (/** @type {Element} */ mark) =>
        getComputedStyle(mark).printColorAdjust === "exact";
      const right = (/** @type {Element} */ element) => element.getBoundingClientRect().right;
      const edge = Math.max(...all("main").map(right));
      return {
        marks: all(".swatch, .fill").length,
        colourless: all(".swatch, .fill").filter((mark) => !keepsColour(mark)).length,
        cutOff: all("canvas, table").filter((element) => right(element) > edge).length,
        isDark: document.documentElement.classList.contains("dark"),
      };
    });
    await page.emulateMedia({ media: "screen", colorScheme: "light" });
    return seen;
  },
};

try {
  /** @type {Record<string, unknown>} */
  const seen = { requests, problems };
  for (const name of wanted) seen[name] = await ACTIONS[name]?.();
  console.log(JSON.stringify(seen));
} finally {
  await browser.close();
}
