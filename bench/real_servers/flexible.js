// rate-limiter-flexible in memory. It sets no headers itself; these are the ones in its README.

import { RateLimiterMemory } from "rate-limiter-flexible";
import { jobs, serve, work } from "./plan.js";

const routes = new Map();
for (const [job, { quotas, block_seconds: blockDuration, headers }] of jobs) {
  const [[points, duration]] = quotas;
  const limiter = new RateLimiterMemory({ points, duration, blockDuration });
  routes.set(`/${job}/items`, { limiter, headers });
}

serve(async (request, response) => {
  const { limiter, headers } = routes.get(request.url);
  const [refused, state] = await limiter.consume(request.socket.remoteAddress).then(
    (state) => [false, state],
    (state) => [true, state],
  );
  if (headers === "all" || (headers === "retry-after" && refused)) {
    response.setHeader("Retry-After", state.msBeforeNext / 1000);
  }
  if (headers === "all") {
    response.setHeader("X-RateLimit-Limit", limiter.points);
    response.setHeader("X-RateLimit-Remaining", state.remainingPoints);
    response.setHeader("X-RateLimit-Reset", Math.ceil((Date.now() + state.msBeforeNext) / 1000));
  }
  response.statusCode = refused ? 429 : 200;
  response.end(refused ? "Too Many Requests" : await work());
});
