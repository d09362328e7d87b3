import { randomUUID } from "node:crypto";
import { Agent } from "@mastra/core/agent";
import { Mastra } from "@mastra/core/mastra";
import { InMemoryStore } from "@mastra/core/storage";
import { createTool } from "@mastra/core/tools";
import { guard } from "wardkey-mastra";
import { z } from "zod";

export const small = { order: "A-1", amount: 15 };
export const large = { order: "A-1", amount: 80 };
export const huge = { order: "A-1", amount: 5000 };

export const refundSchema = z.object({ order: z.string(), amount: z.number() });

export const call = (toolName, input, toolCallId = randomUUID()) => ({
  type: "tool-call",
  toolCallId,
  toolName,
  input: JSON.stringify(input),
});

/**
 * A model that makes each step's calls in turn and then says "Done.". It finds its place from the
 * prompt, so it also works after a resume in a new process.
 */
export function scripted(...steps) {
  const usage = { inputTokens: 7, outputTokens: 3, totalTokens: 10 };
  const model = {
    specificationVersion: "v2",
    provider: "script",
    modelId: "scripted",
    supportedUrls: {},
    /** What the model was last told of its calls. */
    heard: [],
    async doGenerate({ prompt }) {
      const turn = prompt.slice(prompt.findLastIndex(({ role }) => role === "user"));
      const results = turn.filter(({ role }) => role === "tool").flatMap(({ content }) => content);
      model.heard = results.map(({ output }) => output.value);
      const isAnswered = (made) => results.some(({ toolCallId }) => toolCallId === made.toolCallId);
      const calls = steps.map((step) => [step].flat()).find((step) => !step.some(isAnswered));
      const content = calls ?? [{ type: "text", text: "Done." }];
      return { content, finishReason: calls ? "tool-calls" : "stop", usage, warnings: [] };
    },
    async doStream(request) {
      const { content, finishReason } = await model.doGenerate(request);
      const parts = content.flatMap((part) =>
        part.type === "text"
          ? [
              { type: "text-start", id: "t" },
              ...[...part.text].map((delta) => ({ type: "text-delta", id: "t", delta })),
              { type: "text-end", id: "t" },
            ]
          : part,
      );
      return { stream: ReadableStream.from([...parts, { type: "finish", finishReason, usage }]) };
    },
  };
  return model;
}

/** A tool whose `ran` lists the arguments of each execution. */
export function spyTool({ execute = () => ({ refund: "re_1" }), ...fields } = {}) {
  const ran = [];
  const tool = createTool({
    id: "refund",
    description: "Refund an order",
    inputSchema: refundSchema,
    outputSchema: z.any(),
    ...fields,
    async execute(input, context) {
      ran.push(structuredClone(input));
      return execute(input, context);
    },
  });
  return { tool, ran };
}

export function newAgent(config) {
  return new Agent({ id: "support", name: "support", instructions: "Help.", ...config });
}

export function register(agent, storage = new InMemoryStore()) {
  return new Mastra({ agents: { agent }, storage, logger: false }).getAgent("agent");
}

/** A guarded agent in a session of its own, and the errors that its host is told of. */
export function guarded(config, options = {}) {
  const session = randomUUID();
  const errors = [];
  const onError = (error) => errors.push(error);
  const agent = register(guard(newAgent(config), { session, onError, ...options }));
  return { agent, session, errors };
}

/** The two ways to run an agent to its end or its suspension. */
export const modes = {
  generate: (agent, options) => agent.generate("Go.", options),
  stream: async (agent, options) => (await agent.stream("Go.", options)).getFullOutput(),
};
