// Reads the report's data and lays out the page.

import { blockOf, el, tableOf } from "./dom.js";

const report = JSON.parse(document.getElementById("data")?.textContent ?? "");
document.body.append(el("h1", "", report.title), tableOf(report.overview));
for (const stage of report.stages) document.body.append(el("h2", "", stage.label), ...stage.tables.map(blockOf));
