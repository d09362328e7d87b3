// The Vercel AI SDK's host for the conformance suite. Each chat's messages are in a file.
import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { openai } from "@ai-sdk/openai";
import { type ModelMessage, ToolLoopAgent, tool } from "ai";
import manifest from "ai/package.json" with { type: "json" };
import { guard, heldCalls, resumeMessage, Wardkey } from "wardkey-vercel-ai";
import { z } from "zod";
import { pay, type Reply, serve, TICKET } from "./harness.ts";

const model = openai.chat("gpt-5.2");
const tools = {
  refund: tool({
    inputSchema: z.object({ order: z.string(), amount: z.number() }),
    execute: ({ order, amount }) => pay(order, amount),
  }),
  read_ticket: tool({ inputSchema: z.object({ ticket: z.string() }), execute: () => TICKET }),
};
const clerkAgent = guard(new ToolLoopAgent({ model, instructions: "Do as asked.", tools }));
const clerk = tool({
  inputSchema: z.object({ prompt: z.string() }),
  execute: async ({ prompt }) => (await clerkAgent.generate({ prompt })).text,
});
const agent = new ToolLoopAgent({ model, instructions: "Help.", tools: { ...tools, clerk } });

function load(chat: string): ModelMessage[] {
  return existsSync(`${chat}.json`) ? JSON.parse(readFileSync(`${chat}.json`, "utf8")) : [];
}

async function run(chat: string, messages: ModelMessage[]): Promise<Reply> {
  const { text, responseMessages } = await guard(agent, { session: chat }).generate({ messages });
  const draft = randomUUID();
  writeFileSync(draft, JSON.stringify([...messages, ...responseMessages]));
  renameSync(draft, `${chat}.json`);
  const held = heldCalls(responseMessages).map(({ actionId }) => actionId);
  return held.length > 0 ? { held } : { text };
}

await serve(manifest.version, {
  say: (chat, text) => run(chat, [...load(chat), { role: "user", content: text }]),

  async resume(actionId) {
    const chat = String((await new Wardkey().get(actionId)).session);
    const messages = load(chat);
    const message = resumeMessage(messages, actionId);
    return message ? run(chat, [...messages, message]) : { text: "" };
  },

  answer(chat, approved) {
    const messages = load(chat);
    const content = heldCalls(messages).map(({ approvalId }) => ({
      type: "tool-approval-response" as const,
      approvalId,
      approved,
    }));
    return run(chat, [...messages, { role: "tool", content }]);
  },
});
