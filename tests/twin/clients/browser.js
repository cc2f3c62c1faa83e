// Does one of the actions below in headless Chromium for each [action, page, ...arguments] in the
// JSON list given, and prints the list of their results.

import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const actions = {
  async login(page, user, password) {
    await page.fill("[name=username]", user);
    await page.fill("[name=password]", password);
    await Promise.all([page.waitForNavigation(), page.click("[type=submit]")]);
    return [page.url(), await page.title()];
  },
  fetch: (page, ...args) => page.evaluate(fetchAll, args),
};

// Runs in the page. Distinct URLs keep the browser from sharing preflights or queueing on its cache.
async function fetchAll([url, init, calls, together]) {
  const results = [];
  for (let call = 0; call < calls; call++) {
    const result = fetch(`${url}?call=${call}`, init).then(
      ({ status, headers }) => `${status}${headers.get("retry-after") > 0 ? " and a wait" : ""}`,
      () => "blocked",
    );
    results.push(together ? result : await result);
  }
  return Promise.all(results);
}

const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });
const results = [];
for (const [action, url, ...args] of JSON.parse(process.argv[2])) {
  const page = await browser.newPage();
  await page.goto(url);
  results.push(await actions[action](page, ...args));
}
await browser.close();
console.log(JSON.stringify(results));
