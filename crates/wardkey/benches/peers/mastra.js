// Mastra's side of two benchmarks. Each prints warm medians, in milliseconds.
//
//     node mastra.js scan FILE     the `pii` preset over the text of FILE
//     node mastra.js stream FILE   the CPU of an agent that streams FILE, a JSON array of chunks:
//                                  through five processors, and through none
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

// Mastra reads these as it loads.
Object.assign(process.env, { MASTRA_TELEMETRY_DISABLED: "1", MASTRA_OFFLINE: "1" });
const { Agent, MessageList } = await import("@mastra/core/agent");
const { BatchPartsProcessor, RegexFilterProcessor, TokenLimiterProcessor } = await import(
  "@mastra/core/processors"
);

const TOKEN_LIMIT = 100_000;
const EMAIL = "pat@example.com";
const SECRET = "AKIAIOSFODNN7EXAMPLE";
const WORD = "Bluebird";

/** Filters that share an id would share the text that each holds back. */
const redactor = (id, options) =>
  Object.assign(new RegexFilterProcessor({ strategy: "redact", ...options }), { id });

/** Batching comes first, as Mastra advises: the others then get fewer parts. */
const fiveProcessors = (limit = TOKEN_LIMIT) => [
  new BatchPartsProcessor({ batchSize: 5 }),
  redactor("pii", { presets: ["pii"] }),
  redactor("secrets", { presets: ["secrets"] }),
  redactor("words", { rules: [{ name: "words", pattern: /\b(?:bluebird|nightjar)\b/gi }] }),
  new TokenLimiterProcessor({ limit }),
];

/** Runs the measures in turn, so that a busy moment of the machine falls on all alike. */
async function medians(measures, { warmUps, samples }) {
  const times = measures.map(() => []);
  for (let round = 0; round < warmUps + samples; round++) {
    for (const [index, measure] of measures.entries()) times[index].push(await measure());
  }
  return times.map((all) => all.slice(warmUps).sort((a, b) => a - b)[samples >> 1]);
}

async function scan(text) {
  const pii = redactor("pii", { presets: ["pii"] });
  const asInput = (text) => ({ messages: new MessageList().add(text, "input").get.input.db() });

  const [planted] = await pii.processInput(asInput(`${text} Write to ${EMAIL} today.`));
  assert.ok(planted.content.parts[0].text.endsWith(" [EMAIL] today."), "the email is not redacted");

  const input = asInput(text);
  const measure = async () => {
    const start = performance.now();
    await pii.processInput(input);
    return performance.now() - start;
  };
  return medians([measure], { warmUps: 20, samples: 101 });
}

/** A model that gives its next part at once, whenever the agent asks for one. */
function scriptedModel(chunks) {
  const usage = { inputTokens: 1, outputTokens: chunks.length, totalTokens: chunks.length + 1 };
  const parts = [
    { type: "stream-start", warnings: [] },
    { type: "text-start", id: "text" },
    ...chunks.map((delta) => ({ type: "text-delta", id: "text", delta })),
    { type: "text-end", id: "text" },
    { type: "finish", finishReason: "stop", usage },
  ];
  return {
    specificationVersion: "v2",
    provider: "scripted",
    modelId: "scripted",
    supportedUrls: {},
    doStream: async () => ({ stream: ReadableStream.from(parts) }),
  };
}

/** Makes one agent. The result streams one reply of it, and gives the parts that the caller read. */
function streamer(chunks, outputProcessors) {
  const model = scriptedModel(chunks);
  const agent = new Agent({
    id: "shop",
    name: "Shop",
    instructions: "Help.",
    model,
    outputProcessors,
  });
  return async () => {
    const reply = await agent.stream("Where is my parcel?");
    const parts = await Array.fromAsync(reply.textStream);
    assert.equal(await reply.finishReason, "stop");
    return parts;
  };
}

/** Each of the five must act on a stream, also on a value that is split between two batches. */
async function checkProcessors() {
  const filler = " The parcel left on Tuesday.".repeat(20);
  const text = (email, secret, word) => `Ask ${email} for ${secret} of ${word}.${filler}`;
  const chunks = text(EMAIL, SECRET, WORD).match(/.{1,2}/g);

  const parts = await streamer(chunks, fiveProcessors())();
  assert.equal(parts.join(""), text("[EMAIL]", "[AWS_KEY]", "[REDACTED]"));
  assert.ok(parts.length <= chunks.length / 4, "the parts are not batched");
  const cut = await streamer(chunks, fiveProcessors(20))();
  assert.ok(cut.join("").length < parts.join("").length / 2, "the tokens are not limited");
}

async function stream(json) {
  await checkProcessors();
  const chunks = JSON.parse(json);
  const sent = chunks.join("");
  const cpuOf = (read, isRight) => async () => {
    const start = process.cpuUsage();
    const parts = await read();
    const { user, system } = process.cpuUsage(start);
    assert.ok(isRight(parts.join("")), "the reply is not the expected one");
    return (user + system) / 1000;
  };
  // In one piece, with no stream, the same filters say what the stream must come to.
  let messages = new MessageList().add(sent, "input").get.input.db();
  for (const filter of fiveProcessors().filter((one) => one instanceof RegexFilterProcessor)) {
    messages = await filter.processInput({ messages });
  }
  const guarded = messages[0].content.parts[0].text;
  return medians(
    [
      cpuOf(streamer(chunks, fiveProcessors()), (text) => text === guarded),
      cpuOf(streamer(chunks, []), (text) => text === sent),
    ],
    { warmUps: 4, samples: 7 },
  );
}

const [name, file] = process.argv.slice(2);
const benchmark = new Map(Object.entries({ scan, stream })).get(name);
assert.ok(benchmark && file, "usage: node mastra.js scan|stream FILE");
const figures = await benchmark(readFileSync(file, "utf8"));
console.log(figures.map((figure) => figure.toFixed(3)).join(" "));
