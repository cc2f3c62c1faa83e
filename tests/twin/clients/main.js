// The counterpart of main.py: runs the jobs given as JSON, and prints each call's result or error.
import * as plain from "./plain.js";
import * as sdks from "./sdks.js";

async function run(job, call) {
  const results = [];
  let next = 0;
  async function work() {
    while (next < job.calls) {
      const n = next++;
      results[n] = await call(`call-${n}`).catch((error) => `${error} (${error.cause})`);
    }
  }
  await Promise.all(Array.from({ length: job.at_once }, work));
  return [job.name, results];
}

const jobs = JSON.parse(process.argv[2]);
const clients = { ...plain, ...sdks };
const calls = await Promise.all(jobs.map((job) => clients[job.client](`key-${job.name}`, job.url)));
const results = await Promise.all(jobs.map((job, i) => run(job, calls[i])));
console.log(JSON.stringify(Object.fromEntries(results)));
// Stripe leaves the replies that it retries unread, which keeps Node up for 80 s. Every other
// program has to end by itself, so that a preload which prevents that is noticed.
if (jobs.some((job) => job.client === "stripe_oauth")) process.exit();
