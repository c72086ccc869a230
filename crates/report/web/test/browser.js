// Opens a report in headless Chromium, uses it, and prints what it saw as JSON for `tests/cli/html.rs` to judge.
//
// Usage: node test/browser.js REPORT.html [FILTER=VALUE]

import { openBrowser } from "./open.js";

const [file = "", filter] = process.argv.slice(2);
const { browser, page, url, requests, problems } = await openBrowser(file);

/** What is on the page once its charts have had two frames to draw. */
function snapshot() {
  return page.evaluate(async () => {
    for (let frame = 0; frame < 3; frame += 1) await new Promise(requestAnimationFrame);
    // Axes and grids are grey, so a strong colour is data.
    const hasData = (/** @type {HTMLCanvasElement | null} */ canvas) => {
      const pixels = canvas?.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data ?? [];
      for (let at = 0; at < pixels.length; at += 4) {
        const [red = 0, green = 0, blue = 0, alpha = 0] = pixels.slice(at, at + 4);
        if (alpha > 100 && Math.max(red, green, blue) - Math.min(red, green, blue) > 50) return true;
      }
      return false;
    };
    const all = (/** @type {string} */ selector) => [...document.querySelectorAll(selector)];
    const charts = all(".plot").map((plot) => ({
      title: plot.ariaLabel,
      drawn: hasData(plot.querySelector("canvas")),
    }));
    return {
      title: document.title,
      text: document.querySelector("main")?.textContent,
      charts,
      stages: all("#stages tbody tr").map((row) => row.textContent),
      injected: all("main img, main script, main iframe").length,
      background: getComputedStyle(document.body).backgroundColor,
      overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    };
  });
}

try {
  await page.goto(url);
  const opened = await snapshot();
  const tips = [];
  for (const plot of await page.locator(".plot").all()) {
    await plot.locator(".u-over").hover();
    await page.evaluate(() => new Promise(requestAnimationFrame));
    tips.push((await plot.locator(".tip:visible").allTextContents()).join(""));
  }
  let filtered = null;
  if (filter) {
    const split = filter.indexOf("=");
    await page
      .getByLabel(filter.slice(0, split), { exact: true })
      .selectOption({ label: filter.slice(split + 1) });
    filtered = await snapshot();
  }
  await page.emulateMedia({ colorScheme: "dark" });
  await page.setViewportSize({ width: 360, height: 740 });
  console.log(JSON.stringify({ opened, tips, filtered, darkPhone: await snapshot(), requests, problems }));
} finally {
  await browser.close();
}
