// One conversation of the Vercel AI SDK, for frameworks.py. It reads a user's message from each line
// of stdin, and prints a line for each run of the tool and one for the turn's end.
import { createInterface } from "node:readline";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const { url, key, model, protocol, streamed, output } = JSON.parse(process.argv[2]);
const print = (line) => console.log(JSON.stringify(line));
globalThis.AI_SDK_LOG_WARNINGS = false;

const connection = { baseURL: `${url}/v1`, apiKey: key };
const models = {
  responses: createOpenAI(connection).responses,
  chat: createOpenAI(connection).chat,
  messages: createAnthropic(connection),
};
const messages = [];
const options = {
  model: models[protocol](model),
  messages,
  stopWhen: stepCountIs(10),
  ...(output && { output: Output.object({ schema: z.object({ text: z.string() }) }) }),
  // The SDK would choose by the model's name, which here is a script's.
  providerOptions: {
    anthropic: { structuredOutputMode: output === "tool" ? "jsonTool" : "outputFormat" },
  },
  tools: {
    refund: tool({
      description: "Refunds an order.",
      inputSchema: z.object({ order: z.string(), amount: z.number() }),
      execute(input) {
        print({ ran: input });
        return `Receipt for ${input.order}`;
      },
    }),
  },
};

async function run() {
  if (!streamed) return generateText(options);
  const result = streamText({ ...options, onError() {} });
  for await (const part of result.fullStream) if (part.type === "error") throw part.error;
  return result;
}

for await (const content of createInterface(process.stdin)) {
  messages.push({ role: "user", content });
  try {
    const result = await run();
    messages.push(...(await result.responseMessages));
    print({ text: output ? (await result.output).text : await result.text });
  } catch (error) {
    print({ error: `${error.message} ${error.responseBody ?? JSON.stringify(error)}` });
  }
}
