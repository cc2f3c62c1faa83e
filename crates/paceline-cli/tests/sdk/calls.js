// Usage: calls.js chat|stream. Makes one call with the SDK at its defaults.
// Prints, as JSON, the answer or error that it ended with.

import OpenAI from "openai";

const { completions } = new OpenAI().chat;
const request = { model: "test", messages: [{ role: "user", content: "ping" }] };

async function chat() {
  return (await completions.create(request)).choices[0].message.content;
}

async function stream() {
  const pieces = [];
  for await (const chunk of await completions.create({ ...request, stream: true })) {
    // The mock holds back a stream's end until it hears that the start has arrived.
    if (pieces.length === 0) await fetch(process.env.RELEASE_URL);
    pieces.push(chunk.choices[0].delta.content);
  }
  return pieces.join("|");
}

const ending = await { chat, stream }[process.argv[2]]().catch((error) => {
  console.error(error);
  return `${error.constructor.name}: ${error.type}`;
});
console.log(JSON.stringify({ [ending]: 1 }));
