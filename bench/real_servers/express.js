// express-rate-limit, with its legacy headers or only those of one draft.

import express from "express";
import { rateLimit } from "express-rate-limit";
import { jobs, serve, work } from "./plan.js";

const app = express();
for (const [job, { quotas, headers }] of jobs) {
  const [[limit, seconds]] = quotas;
  const draft = headers === "default" ? {} : { standardHeaders: headers, legacyHeaders: false };
  const limiter = rateLimit({ limit, windowMs: seconds * 1000, ...draft });
  app.get(`/${job}/items`, limiter, async (_, response) => response.send(await work()));
}
serve(app);
