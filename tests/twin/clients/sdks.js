// Vendors' SDKs, at their defaults.
const user = (tag) => [{ role: "user", content: tag }];

const chat = (client) => async (tag) => {
  const reply = await client.chat.completions.create({ model: "gpt4o", messages: user(tag) });
  return reply.choices[0].message.content;
};

export async function openai(apiKey) {
  const { OpenAI } = await import("openai");
  return chat(new OpenAI({ apiKey }));
}

export async function azure(apiKey) {
  const { AzureOpenAI } = await import("openai");
  return chat(new AzureOpenAI({ apiKey, apiVersion: "2024-10-21" }));
}

export async function anthropic(apiKey) {
  const { Anthropic } = await import("@anthropic-ai/sdk");
  const { messages } = new Anthropic({ apiKey });
  const claude = { model: "claude", max_tokens: 100 };
  return async (tag) => (await messages.create({ ...claude, messages: user(tag) })).content[0].text;
}

async function vercel(model) {
  const { generateText } = await import("ai");
  return async (prompt) => (await generateText({ model, prompt })).text;
}

export async function vercel_openai(apiKey) {
  const { createOpenAI } = await import("@ai-sdk/openai");
  return vercel(createOpenAI({ apiKey })("gpt-4o"));
}

export async function vercel_anthropic(apiKey) {
  const { createAnthropic } = await import("@ai-sdk/anthropic");
  return vercel(createAnthropic({ apiKey })("claude-sonnet-4-5"));
}

export async function gemini_upload(apiKey) {
  const { GoogleGenAI } = await import("@google/genai");
  const { files } = new GoogleGenAI({ apiKey });
  return async (tag) => (await files.upload({ file: new Blob([tag], { type: "text/plain" }) })).name;
}

export async function octokit(auth) {
  const { Octokit } = await import("octokit");
  const { users } = new Octokit({ auth }).rest;
  return async (username) => (await users.getByUsername({ username })).data.name;
}

export async function stripe(key) {
  const { default: Stripe } = await import("stripe");
  const { customers } = new Stripe(key);
  return async (name) => (await customers.create({ name })).id;
}

export async function stripe_oauth(key) {
  const { default: Stripe } = await import("stripe");
  const { oauth } = new Stripe(key);
  return async (code) => (await oauth.token({ grant_type: "authorization_code", code })).id;
}
