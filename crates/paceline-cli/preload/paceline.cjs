// Loaded into each Node process under `paceline run`. Node's HTTP clients ignore HTTPS_PROXY, so
// this takes their connections to the paced hosts through the run's proxy, and leaves all others.
"use strict";

/** @typedef {import("node:tls").ConnectionOptions & { localAddress?: string }} Options */

const { PACELINE_RUN_PROXY, PACELINE_RUN_HOSTS, PACELINE_RUN_ADDED = "" } = process.env;
// Before 18.17, Node lacks what this needs.
if (PACELINE_RUN_PROXY && PACELINE_RUN_HOSTS && "canParse" in URL) {
  const options = [...process.execArgv, process.env.NODE_OPTIONS].join(" ");
  // Told so, Node has already read the variables.
  if (!process.env.NODE_USE_ENV_PROXY && !options.includes("--use-env-proxy")) {
    hide(PACELINE_RUN_ADDED.split(" ").filter((name) => /_proxy$/i.test(name)), PACELINE_RUN_PROXY);
  }
  install(new URL(PACELINE_RUN_PROXY), new RegExp(PACELINE_RUN_HOSTS, "i"));
}

/**
 * Takes the proxy variables that the run added from this program, and gives them to its children.
 * It has no need of them, and a `.env` file sets only what is unset.
 * @param {string[]} names
 * @param {string} proxy
 */
function hide(names, proxy) {
  const ours = names.filter((name) => /^no_/i.test(name) || process.env[name] === proxy);
  const hidden = Object.fromEntries(ours.map((name) => [name, process.env[name]]));
  ours.forEach((name) => delete process.env[name]);
  // Node read these files before we were loaded.
  process.execArgv.forEach((flag, at) => {
    const [, equals, file] = /^--env-file(?:-if-exists)?(=?)(.*)/.exec(flag) ?? [];
    const path = equals ? file : file === "" && process.execArgv[at + 1];
    if (path && require("node:fs").existsSync(path)) process.loadEnvFile?.(path);
  });

  /** @param {NodeJS.ProcessEnv} env */
  const restore = (env) => {
    const isUnset = (/** @type {string} */ name) =>
      env[name.toUpperCase()] === undefined && env[name.toLowerCase()] === undefined;
    const unset = Object.entries(hidden).filter(([name, value]) => value && isUnset(name));
    return env.PACELINE_RUN_PROXY === proxy ? { ...env, ...Object.fromEntries(unset) } : env;
  };
  /** @type {Record<string, any>} */
  const children = require("node:child_process");
  const { spawn } = children.ChildProcess.prototype;
  /** @param {{ envPairs?: string[] }} options */
  children.ChildProcess.prototype.spawn = function (options) {
    const env = Object.fromEntries((options.envPairs ?? []).map((pair) => pair.split(/=(.*)/s)));
    const added = Object.entries(restore(env)).filter(([name]) => !(name in env));
    options.envPairs?.push(...added.map((pair) => pair.join("=")));
    return spawn.call(this, options);
  };
  for (const name of ["execFileSync", "execSync", "spawnSync"]) {
    const run = children[name];
    children[name] = (/** @type {unknown} */ command, /** @type {any[]} */ ...rest) => {
      const options = rest.find((it) => it && !Array.isArray(it)) ?? {};
      const env = restore(options.env ?? process.env);
      return run(command, ...rest.filter(Array.isArray), { ...options, env });
    };
  }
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
  const credentials = Buffer.from(`direct:${proxy.password}`).toString("base64");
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
    if (authority === proxy.host || !paced.test(`${scheme}://${authority}`)) return undefined;
    if (Object.entries(options).some(([name, it]) => it && OWN_WAY.includes(name))) {
      count(new URL(`${scheme}://${authority}`).host);
      return undefined;
    }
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
    if (host !== proxy.host && !paced.test(full)) count(host);
  }

  /** @param {string} host */
  function count(host) {
    const total = (unpaced.get(host) ?? 0) + 1;
    if (total === 1 && unpaced.size === MOST_NOTED) return;
    unpaced.set(host, total);
    // Written at each doubling, which is rare, and needs nothing to run at exit.
    if ((total & (total - 1)) !== 0) return;
    try {
      appendFileSync(`${__dirname}/unpaced`, `${Math.ceil(total / 2)} ${host}\n`);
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
    if ("socketPath" in request && request.socketPath) return;
    note(`${request.protocol}//${request.getHeader("host")}`);
  });
  // The proxy does not speak HTTP/2 to clients. Node has this channel from 22.17.
  channels.subscribe("http2.client.stream.created", (message) => {
    const { headers } = /** @type {{ headers: Record<string, string> }} */ (message);
    if (headers[":authority"]) count(headers[":authority"].replace(/:443$/, ""));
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
