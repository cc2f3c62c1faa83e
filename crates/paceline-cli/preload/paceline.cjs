// Loaded into each Node process under `paceline run`. Node's HTTP clients ignore HTTPS_PROXY, so
// this takes their connections to the paced hosts through the run's proxy, and leaves all others.
"use strict";

/** @typedef {import("node:tls").ConnectionOptions & { localAddress?: string }} Options */

const { PACELINE_RUN_PROXY, PACELINE_RUN_HOSTS } = process.env;
if (PACELINE_RUN_PROXY && PACELINE_RUN_HOSTS) {
  install(new URL(PACELINE_RUN_PROXY), new RegExp(PACELINE_RUN_HOSTS, "i"));
}

/**
 * @param {URL} proxy
 * @param {RegExp} paced Matches `scheme://host:port`.
 */
function install(proxy, paced) {
  const channels = require("node:diagnostics_channel");
  const { appendFileSync } = require("node:fs");
  const http = require("node:http");
  const https = require("node:https");
  const net = require("node:net");
  const tls = require("node:tls");

  const { connect } = net;
  const credentials = Buffer.from(`${proxy.username}:${proxy.password}`).toString("base64");
  /** With any of these, the program has its own view of who the host is, or of how to get there. */
  const OWN_WAY = "ca cert pfx secureContext socket path socketPath lookup localAddress".split(" ");
  const MOST_NOTED = 1024;
  /** @type {Map<string, number>} */
  const unpaced = new Map();

  /**
   * A socket that leads to the host through the proxy, if this connection is to be paced.
   * @param {string} scheme
   * @param {Options} options
   */
  function detour(scheme, options) {
    const host = options.host ?? "localhost";
    const authority = `${net.isIPv6(host) ? `[${host}]` : host}:${options.port}`;
    const isToProxy = authority === proxy.host;
    const hasOwnWay = Object.entries(options).some(([name, it]) => it && OWN_WAY.includes(name));
    if (isToProxy || hasOwnWay || !paced.test(`${scheme}://${authority}`)) return undefined;
    const socket = connect({ host: proxy.hostname, port: Number(proxy.port), noDelay: true });
    const headers = `proxy-authorization: Basic ${credentials}\r\npaceline-quiet: 1`;
    socket.write(`CONNECT ${authority} HTTP/1.1\r\n${headers}\r\n\r\n`);
    return socket;
  }

  /**
   * Counts a request, if it goes past the proxy, for the summary.
   * @param {string} origin
   */
  function note(origin) {
    if (!URL.canParse(origin)) return;
    const { protocol, host, hostname, port } = new URL(origin);
    const full = `${protocol}//${hostname}:${port || (protocol === "https:" ? 443 : 80)}`;
    const count = (unpaced.get(host) ?? 0) + 1;
    if (host === proxy.host || paced.test(full)) return;
    if (count === 1 && unpaced.size === MOST_NOTED) return;
    unpaced.set(host, count);
    // Written at each doubling, which is rare, and needs nothing to run at exit.
    if ((count & (count - 1)) !== 0) return;
    try {
      appendFileSync(`${__dirname}/unpaced`, `${Math.ceil(count / 2)} ${host}\n`);
    } catch {
      // The program may have changed its user.
    }
  }

  for (const [scheme, { prototype }] of Object.entries({ http: http.Agent, https: https.Agent })) {
    const agent = /** @type {{ createConnection: Function }} */ (prototype);
    const { createConnection } = agent;
    /**
     * @this {{ options?: { proxyEnv?: object } }}
     * @param {Options} options
     * @param {unknown[]} rest
     */
    agent.createConnection = function (options, ...rest) {
      const isOwn = typeof options !== "object" || this.options?.proxyEnv;
      const socket = isOwn ? undefined : detour(scheme, options);
      if (socket && scheme === "http") return socket;
      return createConnection.call(this, socket ? { ...options, socket } : options, ...rest);
    };
  }
  channels.subscribe("http.client.request.start", (message) => {
    const { request } = /** @type {{ request: import("node:http").ClientRequest }} */ (message);
    note(`${request.protocol}//${request.getHeader("host")}`);
  });

  // `fetch` and every copy of undici announce a connection just before they open it. Other users
  // of `net` and `tls`, such as databases, must not be diverted.
  channels.subscribe("undici:client:beforeConnect", (message) => {
    const { protocol } = /** @type {{ connectParams: URL }} */ (message).connectParams;
    const module = /** @type {{ connect: Function }} */ (protocol === "https:" ? tls : net);
    const original = module.connect;
    const restore = () => {
      if (module.connect === diverted) module.connect = original;
    };
    /**
     * @param {Options} options
     * @param {unknown[]} rest
     */
    const diverted = (options, ...rest) => {
      restore();
      const socket = typeof options === "object" && detour(protocol.slice(0, -1), options);
      if (socket && protocol === "http:") return socket;
      return original(socket ? { ...options, socket } : options, ...rest);
    };
    module.connect = diverted;
    process.nextTick(restore);
  });
  channels.subscribe("undici:request:create", (message) => {
    note(String(/** @type {{ request: { origin: unknown } }} */ (message).request.origin));
  });
}
