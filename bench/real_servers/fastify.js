// @fastify/rate-limit, registered apart for each job.

import rateLimit from "@fastify/rate-limit";
import fastify from "fastify";
import { address, jobs, work, write } from "./plan.js";

const app = fastify();
app.addHook("onResponse", async (request, reply) => {
  write(request.url, Date.now() - reply.elapsedTime, reply);
});
for (const [job, { quotas, headers }] of jobs) {
  const [[max, seconds]] = quotas;
  const draft = headers === "draft" ? { enableDraftSpec: true } : {};
  app.register(async (scope) => {
    await scope.register(rateLimit, { max, timeWindow: seconds * 1000, ...draft });
    scope.get(`/${job}/items`, work);
  });
}
await app.listen(address);
