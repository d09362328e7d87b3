// The block of mastra.md that resumes a run on a notice. test_docs.py says how this file is filled in.
import assert from "node:assert/strict";
import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { Agent } from "@mastra/core/agent";
import { Mastra } from "@mastra/core/mastra";
import { MockMemory } from "@mastra/core/memory";
import { InMemoryStore } from "@mastra/core/storage";
import { createTool } from "@mastra/core/tools";
import { guard, Wardkey } from "wardkey-mastra";
import { z } from "zod";

const ran = (block: string) => appendFileSync(String(process.env.RAN), `${block}\n`);

const refunds: number[] = [];
const refund = createTool({
  id: "refund",
  description: "Refund an order",
  inputSchema: z.object({ order: z.string(), amount: z.number() }),
  execute: async ({ amount }) => ({ refunds: refunds.push(amount) }),
});
const model = { id: "openai/gpt-5.2", url: `${process.env.PROVIDER}/v1`, apiKey: "none" } as const;
const config = { id: "support", name: "Support", instructions: "Help.", model, tools: { refund } };
const agent = guard(new Agent({ ...config, memory: new MockMemory() }));
new Mastra({ agents: { agent }, storage: new InMemoryStore() });
const delivered: unknown[] = [];
const deliver = (...message: unknown[]) => delivered.push(message);
const receiver = createServer().listen(7342, "127.0.0.1");

// <- mastra.md: verifyNotice(

await agent.generate("Refund $80 for order A-1", { memory: { thread: "chat-1", resource: "ada" } });
const [{ actionId }] = await heldCalls(agent);
const noticed = once(receiver, "request");
const desk = new Wardkey({ key: process.env.REVIEWER_KEY });
await desk.review(await desk.get(actionId), { decision: "approve" });
const [request] = await noticed;
const sent = { method: "POST", headers: request.headers, body: await text(request) };
for (const _ of ["once", "again"]) await onNotice(new Request("http://127.0.0.1:7342", sent));
receiver.close().closeAllConnections();
assert.deepEqual([delivered, refunds], [[["chat-1", "Done."]], [80]]);
