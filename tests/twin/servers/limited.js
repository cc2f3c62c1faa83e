// express-rate-limit at its defaults, on some routes only. Argument: the port.

import express from "express";
import { rateLimit } from "express-rate-limit";

const app = express();
const answer = (_, response) => response.send("ok");
const limit = (most, seconds) => rateLimit({ limit: most, windowMs: seconds * 1000 });
let refused = 0;

app.use((_, response, next) => {
  response.on("finish", () => (refused += response.statusCode === 429));
  next();
});
app.get("/refused", (_, response) => response.send(String(refused)));
app.get("/login", limit(5, 900), answer);
app.get("/free/:id", answer);
app.get("/items/:id", limit(250, 5), answer);
app.get("/search", limit(5, 10), answer);
app.listen(Number(process.argv[2]), "127.0.0.1");
