// Opens the URL given in headless Chromium. For each line of JSON on stdin it does what that asks,
// then prints what the page shows.
/* global document */

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const url = process.argv[2];
const places = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
const executablePath = places.find(existsSync);
if (!executablePath) throw new Error("chromium must be on PATH");

const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking"];
const browser = await chromium.launch({ executablePath, args });
const page = await browser.newPage({ viewport: { width: 1200, height: 600 } });
const errors = [];
const foreign = [];
page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
page.on("pageerror", (error) => errors.push(error.message));
page.on("request", (request) => request.url().startsWith(url) || foreign.push(request.url()));
await page.goto(url);

for await (const line of createInterface({ input: process.stdin })) {
  const { click, chart, width, colorScheme, screenshot } = JSON.parse(line);
  if (click) await page.click(click);
  if (chart) await page.selectOption("#charted", { label: chart });
  if (width) await page.setViewportSize({ width, height: 600 });
  if (colorScheme) await page.emulateMedia({ colorScheme });
  if (screenshot) await page.screenshot({ path: screenshot, fullPage: true });
  console.log(JSON.stringify({ ...(await page.evaluate(look)), errors, foreign }));
}
await browser.close();

function look() {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const shown = (id) => all(`#${id}`).find((node) => node.checkVisibility())?.textContent ?? null;
  const ids = ["pulse", "notice", "warning", "share", "share-detail", "sent-detail"];
  const { scrollWidth, clientWidth } = document.documentElement;
  return {
    ...Object.fromEntries(ids.map((id) => [id, shown(id)])),
    rows: all("#rows tr").map((row) => [...row.children].map((cell) => cell.textContent)),
    charted_backoff: all("#backoff-chart .u-value").at(-1)?.textContent,
    images: document.images.length,
    overflows: scrollWidth > clientWidth,
  };
}
