// Starts headless Chromium, offline, for the scripts beside this one.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/**
 * A page for the report in `file`. `requests` and `problems` fill as it fetches anything else, or logs an error.
 * @param {string} file
 */
export async function openBrowser(file) {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const candidates = ["chromium", "chromium-browser", "google-chrome"].flatMap((name) =>
    folders.map((folder) => join(folder, name)),
  );
  const executablePath = process.env.CHROMIUM ?? candidates.find(existsSync);
  if (!executablePath)
    throw new Error("No Chromium is on PATH. Install it, or set CHROMIUM to a browser's path.");

  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  const page = await browser.newPage({ viewport: { width: 1200, height: 900 }, offline: true });
  const url = pathToFileURL(file).href;
  /** @type {string[]} */
  const requests = [];
  /** @type {string[]} */
  const problems = [];
  page.on(
    "request",
    (request) =>
      !request.url().startsWith(url) && !request.url().startsWith("blob:") && requests.push(request.url()),
  );
  page.on(
    "console",
    (message) => ["error", "warning"].includes(message.type()) && problems.push(message.text()),
  );
  page.on("pageerror", (error) => problems.push(String(error)));
  page.on("dialog", (dialog) => {
    problems.push(`a dialog opened: ${dialog.message()}`);
    return dialog.dismiss();
  });

  return { browser, page, url, requests, problems };
}
