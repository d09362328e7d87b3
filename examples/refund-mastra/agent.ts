// The agent's process. With no argument it takes a request; with a run's id it resumes that run.
import { appendFileSync } from "node:fs";
import { Agent } from "@mastra/core/agent";
import { Mastra } from "@mastra/core/mastra";
import { createTool } from "@mastra/core/tools";
import { LibSQLStore } from "@mastra/libsql";
import { currentActionId, guard, heldCalls, resume } from "wardkey-mastra";
import { z } from "zod";
import { scriptedModel } from "./scripted-model.ts";

const lookupOrder = createTool({
  id: "lookup_order",
  description: "Find what was paid for an order, in USD",
  inputSchema: z.object({ order: z.string() }),
  execute: async ({ order }) => ({ order, paid: 80 }),
});

const refund = createTool({
  id: "refund",
  description: "Refund an amount in USD for an order",
  inputSchema: z.object({ order: z.string(), amount: z.number() }),
  async execute({ order, amount }) {
    // This file stands for the payment provider: each line is money paid out.
    const payment = { reference: `re_${currentActionId()}`, order, amount };
    appendFileSync("payments.jsonl", `${JSON.stringify(payment)}\n`);
    return payment;
  },
});

const support = new Agent({
  id: "support",
  name: "Support",
  instructions: "Look the order up, then refund what was paid. Do not ask for confirmation.",
  model: process.env.OPENAI_API_KEY ? "openai/gpt-5.2" : scriptedModel,
  tools: { lookup_order: lookupOrder, refund },
});

const mastra = new Mastra({
  agents: { support: guard(support) },
  storage: new LibSQLStore({ id: "runs", url: "file:mastra.db" }),
});

const agent = mastra.getAgent("support");
const runId = process.argv[2];
const { text } = runId
  ? await resume(agent, runId)
  : await agent.generate("Order A-1001 arrived broken. Please refund it in full.");
process.send?.({ text, held: await heldCalls(agent) });
