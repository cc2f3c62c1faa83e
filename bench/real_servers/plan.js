// What the Node servers share: the plan that their argument names, and the log of requests.

import { readFileSync, writeSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";

const plan = JSON.parse(readFileSync(process.argv[2], "utf8"));

export const jobs = Object.entries(plan.jobs);
export const address = { port: plan.port, host: "127.0.0.1" };

export const work = () => setTimeout(plan.latency * 1000, "ok");

export function write(path, arrivedMs, response) {
  const [status, headers] = [response.statusCode, response.getHeaders()];
  writeSync(1, `${JSON.stringify({ path, at: arrivedMs / 1000, status, headers })}\n`);
}

export function serve(answer) {
  createServer((request, response) => {
    const [path, arrivedMs] = [request.url, Date.now()];
    response.on("finish", () => write(path, arrivedMs, response));
    answer(request, response);
  }).listen(address);
}
