// General HTTP clients. Each GETs the URL with the tag appended.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import nodeHttps from "node:https";
import { json } from "node:stream/consumers";

const bearer = (key) => ({ authorization: `Bearer ${key}` });
const pem = (name) => readFileSync(`${process.env.TWIN_CERTS}/${name}.pem`);

export const fetch = (key, url, options) => async (tag) => {
  const reply = await globalThis.fetch(`${url}/${tag}`, { headers: bearer(key), ...options });
  return reply.ok ? (await reply.json()).text : `status ${reply.status}`;
};

export async function fetch_agent(key, url, options) {
  const { Agent } = await import("undici");
  return fetch(key, url, { dispatcher: new Agent(options) });
}

export const fetch_private_ca = (key, url) =>
  fetch_agent(key, url, { connect: { ca: pem("private") } });

export const https = (key, url, options) => async (tag) => {
  const request = nodeHttps.get(`${url}/${tag}`, { headers: bearer(key), ...options });
  const [reply] = await once(request, "response");
  return (await json(reply)).text ?? `status ${reply.statusCode}`;
};

export const https_agent = (key, url, options) =>
  https(key, url, { agent: new nodeHttps.Agent(options) });

export const https_cert = (key, url) =>
  https_agent(key, url, { cert: pem("client"), key: pem("client") });

export async function axios(key, url) {
  const { default: client } = await import("axios");
  return async (tag) => (await client.get(`${url}/${tag}`, { headers: bearer(key) })).data.text;
}

export const own_preload = (key, url) =>
  globalThis.preloaded ? fetch(key, url) : async () => "no preload";

export function axios_env_file(key, url) {
  process.loadEnvFile(".env");
  return axios(key, url);
}
