// An HTTP/2 API that allows 100 streams a connection, and a relay to it that can go silent.
// Arguments: the API's port, the relay's port, and a file with the key and certificate.

import { readFileSync } from "node:fs";
import { createSecureServer } from "node:http2";
import { connect, createServer } from "node:net";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";

const [port, relayPort, file] = process.argv.slice(2);
const pem = readFileSync(file);
const block = Buffer.alloc(1 << 16);
const relayed = [];
const crowd = Promise.withResolvers();
let arrived = 0;

const routes = {
  version: (request, response) => response.end(request.httpVersion),
  address: (request, response) => response.end(request.socket.localAddress),
  header: (_, response, size) => response.writeHead(200, { "x-large": "x".repeat(size) }).end(),
  blocks: (_, response, count) => Readable.from(Array(count).fill(block)).pipe(response),
  sleep: (_, response, seconds) => sleep(seconds * 1000).then(() => response.end("awake")),
  // Answers with the number of calls that were in progress together.
  async crowd(_, response, size) {
    if (++arrived === size) crowd.resolve(arrived);
    sleep(10_000).then(() => crowd.resolve(arrived));
    response.end(`${await crowd.promise}\n`);
  },
  // Connections made later work, as after a NAT has forgotten the old ones.
  silence(_, response) {
    for (const socket of relayed) socket.unpipe().pause();
    response.end();
  },
  // The same, but it resets whoever uses an old one.
  forget(_, response) {
    for (const socket of relayed) {
      socket.unpipe().once("data", () => socket.resetAndDestroy()).resume();
    }
    response.end();
  },
};

createServer((near) => {
  const far = connect(port, "127.0.0.1");
  near.pipe(far).pipe(near);
  for (const socket of [near, far]) relayed.push(socket.on("error", console.error));
}).listen(relayPort);

const options = { key: pem, cert: pem, allowHTTP1: true, settings: { maxConcurrentStreams: 100 } };
createSecureServer(options, (request, response) => {
  const [, route, number] = request.url.split(/[/?]/);
  routes[route](request, response, Number(number));
}).listen(port);
