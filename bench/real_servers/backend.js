// The API behind nginx, HAProxy and Traefik. It has no limit.

import { createServer } from "node:http";
import { address, work } from "./plan.js";

// Closing an idle connection could race with a proxy's next request.
const options = { keepAliveTimeout: 0 };
createServer(options, async (_, response) => response.end(await work())).listen(address);
