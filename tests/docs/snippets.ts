// The docs' TypeScript blocks in their settings. test_docs.py says how this file is filled in and run.
import assert from "node:assert/strict";
import { appendFileSync } from "node:fs";
import { Agent } from "@mastra/core/agent";
import { Mastra } from "@mastra/core/mastra";
import { MockMemory } from "@mastra/core/memory";
import { InMemoryStore } from "@mastra/core/storage";
import { createTool } from "@mastra/core/tools";
import { createStep, createWorkflow as newWorkflow } from "@mastra/core/workflows";
import { MCPClient } from "@mastra/mcp";
import {
  guard,
  guardModel,
  guardTool,
  openDecisionStep,
  verifyDecisionStep,
  Wardkey,
} from "wardkey-mastra";
import { z } from "zod";

const env = process.env as Record<string, string>;
const ran = (block: string) => appendFileSync(env.RAN, `${block}\n`);

const [url, key] = [env.WARDKEY_URL, env.WARDKEY_KEY];
const instructions = "Help the customer.";
const model = { id: "openai/gpt-5.2", url: `${env.PROVIDER}/v1`, apiKey: "none" } as const;
const storage = new InMemoryStore();
const inputSchema = z.object({ order: z.string(), amount: z.number() });
const refunds: number[] = [];
const refund = createTool({
  id: "refund",
  description: "Refund an order",
  inputSchema,
  outputSchema: z.object({ refunds: z.number() }),
  execute: async ({ amount }) => ({ refunds: refunds.push(amount) }),
});
const tools = { refund };
const shop = { id: "support", name: "Support", instructions, model, tools };

/** The policy denies the second refund. */
async function assertGuarded(agent: Agent) {
  await agent.generate("Refund $15 for order A-1");
  await agent.generate("Refund $5000 for order A-1");
  assert.deepEqual(refunds.splice(0), [15]);
}

async function assertBlocksSsn(agent: Agent) {
  assert.equal((await agent.generate("It is 123-45-6789.")).tripwire?.processorId, "pii");
}

{
  // <- README.md: guard(
  await assertGuarded(agent);
}
{
  // <- mastra.md: new Mastra(
  await assertGuarded(mastra.getAgent("agent"));
}
{
  const client = new Wardkey();
  const [session, page, request, selectedOrderId] = ["chat-1", "A page", "Refund it", "A-1"];
  // <- mastra.md: client.inform(
  assert.deepEqual(await client.inform({ session, source: "user", text: "Thanks" }), ["untrusted"]);
}
{
  const memory = new MockMemory();
  const agent = new Agent({ ...shop, memory });
  // <- mastra.md: memory: { pipeline
  await agent.generate("I am pat@example.com", { memory: { thread: "t", resource: "pat" } });
  assert.match(JSON.stringify(await memory.recall({ threadId: "t" })), /I am \[EMAIL_/);
}
{
  const agent = guard(new Agent(shop), { client: new Wardkey({ key: env.TRAINEE_KEY }) });
  new Mastra({ agents: { agent }, storage });
  // <- mastra.md: const { runId, finishReason }
  assert.deepEqual([finishReason, text, refunds.length], ["suspended", "", 0]);
  assert.ok(reviewUrl?.includes(actionId));
  const desk = new Wardkey({ key: env.REVIEWER_KEY });
  await desk.review(await desk.get(actionId), { decision: "approve" });
  assert.equal((await resume(agent, runId)).text, "Done.");
  assert.deepEqual(refunds.splice(0), [15]);
}
{
  const events: { type: string }[] = [];
  const console = { log: (event: { type: string }) => events.push(event) };
  // <- mastra.md: data-wardkey
  assert.ok(events.some(({ type }) => type === "cost"));
  // <- mastra.md: { tripwire }
  assert.equal(tripwire?.processorId, "pii");
}
{
  // <- tutorial.md: guardModel(
  await assertBlocksSsn(support);
}
{
  const agent = new Agent(shop);
  // <- mastra.md: { pipeline: "shop" }
  await assertBlocksSsn(agent);
}
{
  // <- mastra.md: mcpGateway
  assert.match(JSON.stringify((await agent.generate("Find me")).toolResults), /crm_find.*"1\\?"/);
  await mcp.disconnect();
}
{
  // <- mcp.md: MCPClient
  assert.ok("wardkey_crm_find" in (await mcp.listTools()));
  await mcp.disconnect();
}
{
  const session = "chat-2";
  // <- mastra.md: .declare(
  const agent = new Agent({ ...shop, tools: { refund: refundA1 } });
  for (const usd of [15, 80]) await agent.generate(`Refund $${usd} for order A-1`);
  assert.deepEqual(refunds.splice(0), [80]);
}
{
  const outputSchema = z.any();
  const made: { createRun(): Promise<any> }[] = [];
  const createWorkflow = ((config: never) =>
    made[made.push(newWorkflow(config)) - 1]) as typeof newWorkflow;
  // <- mastra.md: openDecisionStep(
  const run = await made[0].createRun();
  assert.equal((await run.start({ inputData: { order: "A-1", amount: 15 } })).status, "success");
  assert.deepEqual(refunds.splice(0), [15]);
}
