// A support chat on Mastra. Mastra's storage has its threads and its suspended runs.
import { Agent } from "@mastra/core/agent";
import { Mastra } from "@mastra/core/mastra";
import manifest from "@mastra/core/package.json" with { type: "json" };
import { createTool } from "@mastra/core/tools";
import { LibSQLStore } from "@mastra/libsql";
import { Memory } from "@mastra/memory";
import { guard, heldCalls, resume, Wardkey } from "wardkey-mastra";
import { z } from "zod";
import { pay, type Reply, serve, TICKET } from "./harness.ts";

const tools = {
  refund: createTool({
    id: "refund",
    description: "Refund an amount for an order",
    inputSchema: z.object({ order: z.string(), amount: z.number() }),
    execute: async ({ order, amount }) => pay(order, amount),
  }),
  read_ticket: createTool({
    id: "read_ticket",
    description: "Read a ticket",
    inputSchema: z.object({ ticket: z.string() }),
    execute: async () => TICKET,
  }),
};
const { OPENAI_BASE_URL: url, OPENAI_API_KEY: apiKey } = process.env;
const model = { id: "openai/gpt-5.2", url, apiKey } as const;
const shared = { instructions: "Help the customer.", model, tools };
const clerk = new Agent({ ...shared, id: "clerk", name: "Clerk", description: "Does errands" });
const agent = guard(
  new Agent({ ...shared, id: "support", name: "Support", agents: { clerk }, memory: new Memory() }),
);
new Mastra({ agents: { agent }, storage: new LibSQLStore({ id: "runs", url: "file:mastra.db" }) });
const wardkey = new Wardkey();

type Output = { text: string; finishReason?: string; runId?: string };

async function reply(chat: string, { text, finishReason, runId }: Output): Promise<Reply> {
  if (finishReason !== "suspended") return { text };
  const held = await heldCalls(agent, { threadId: chat });
  return { held: held.filter((call) => call.runId === runId).map((call) => call.actionId) };
}

await serve(
  manifest.version,
  {
    async say(chat, text) {
      return reply(chat, await agent.generate(text, { memory: { thread: chat, resource: "ada" } }));
    },
    async resume(actionId) {
      const { session, run } = await wardkey.get(actionId);
      return reply(String(session), await resume(agent, String(run)));
    },
    async answer(chat, approve) {
      const [{ runId, toolCallId }] = await heldCalls(agent, { threadId: chat });
      const output = approve
        ? await agent.approveToolCallGenerate({ runId, toolCallId })
        : await agent.declineToolCallGenerate({ runId, toolCallId });
      return reply(chat, output);
    },
  },
  ["agent-clerk", "prompt"],
);
