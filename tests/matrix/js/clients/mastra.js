import { Agent } from "@mastra/core/agent";
import { Mastra } from "@mastra/core/mastra";
import { createTool } from "@mastra/core/tools";
import { LibSQLStore } from "@mastra/libsql";
import { Memory } from "@mastra/memory";
import { MODELS, refundSchema } from "./shop.js";

const storage = new LibSQLStore({ id: "matrix", url: ":memory:" });

/** Mastra picks the protocol by the form of the model; two of them take their URL from outside. */
function modelFor(protocol, url, apiKey) {
  process.env.OPENAI_BASE_URL = process.env.ANTHROPIC_BASE_URL = `${url}/v1`;
  const id = `${protocol === "messages" ? "anthropic" : "openai"}/${MODELS[protocol]}`;
  return { id, apiKey, ...(protocol === "chat" && { url: `${url}/v1` }) };
}

/** A plain agent with Memory, and no adapter. */
export function openMastra({ protocol, streamed, store = true }, setting) {
  const { url, key, name, instructions, refund } = setting;
  const tool = { id: "refund", description: "Refund an order", inputSchema: refundSchema };
  const support = new Agent({
    id: "support",
    name: "Support",
    instructions,
    model: modelFor(protocol, url, key),
    tools: { refund: createTool({ ...tool, execute: async (input) => refund(input) }) },
    memory: new Memory(),
  });
  const agent = new Mastra({ agents: { support }, storage, logger: false }).getAgent("support");

  return async (prompt, turn, schema) => {
    const options = {
      memory: { thread: name, resource: name },
      ...(schema && { structuredOutput: { schema } }),
      ...(!store && { providerOptions: { openai: { store } } }),
    };
    let result;
    if (streamed) {
      const stream = await agent.stream(prompt, { ...options, includeRawChunks: true });
      for await (const { type, payload } of stream.fullStream) {
        if (type === "raw") turn.receive(payload);
        if (type === "text-delta") turn.write(payload.text);
        if (type === "error") throw payload.error;
      }
      result = await stream.getFullOutput();
    } else {
      result = await agent.generate(prompt, options);
      for (const step of result.steps) {
        turn.receive([step.response.body, step.toolCalls]);
        turn.write(step.text);
      }
    }
    turn.filtered = result.finishReason === "content-filter";
    turn.tokens = result.totalUsage.totalTokens;
    turn.output = result.object;
  };
}
