// The blocks of vercel-ai.md in their settings. test_docs.py says how this file is filled in.
import assert from "node:assert/strict";
import { on } from "node:events";
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, type ModelMessage, streamText, ToolLoopAgent, tool, wrapLanguageModel } from "ai";
import { Wardkey } from "wardkey-vercel-ai";
import { z } from "zod";

const ran = (block: string) => appendFileSync(String(process.env.RAN), `${block}\n`);

const model = createOpenAI({ baseURL: `${process.env.PROVIDER}/v1`, apiKey: "none" }).chat("gpt-5.2");
const refunds: number[] = [];
const refund = tool({
  inputSchema: z.object({ order: z.string(), amount: z.number() }),
  execute: ({ amount }) => refunds.push(amount),
});
const tools = { refund };
const agent = new ToolLoopAgent({ model, tools });
const client = new Wardkey();
const [chatId, userId] = ["chat-1", "ada"];
let messages: ModelMessage[] = [{ role: "user", content: "Refund $15 for order A-1" }];
const loadChat = async (_session: string) => [...messages];
const saveChat = async (_session: string, saved: ModelMessage[]) => (messages = saved);

// <- vercel-ai.md: guard(streamText
assert.equal(generated.staticToolResults[0].output, 1);
assert.equal((await streamed.toolResults).length, 1);
assert.equal(answered.text, "Done.");
assert.deepEqual(refunds.splice(0), [15, 15, 15]);

async function say(content: string) {
  messages = [{ role: "user", content }];
  messages.push(...(await guard(agent, options).generate({ messages })).responseMessages);
}

await say("Refund $40 for order A-1");
const askUser = async (_call: object) => true;
// <- vercel-ai.md: askUser
assert.deepEqual(refunds, [40]);

// <- vercel-ai.md: verifyNotice(
{
  await say("Refund $80 for order A-1");
  const [{ actionId }] = heldCalls(messages);
  const receiver = createServer().listen(7342, "127.0.0.1");
  const desk = new Wardkey({ key: process.env.REVIEWER_KEY });
  const requests = on(receiver, "request");
  await desk.review(await desk.get(actionId), { decision: "approve" });
  for await (const [request, response] of requests) {
    await onNotice(await text(request), new Headers(request.headers));
    response.end();
    if (heldCalls(messages).length === 0) break;
  }
  receiver.close().closeAllConnections();
  assert.deepEqual(refunds, [40, 80]);
}

const clerkAgent = agent;
// <- vercel-ai.md: clerkAgent
const delegation = { toolCallId: "call-1", toolName: "clerk", input: '{"prompt":"Refund $5"}' };
const supervisor = wrapLanguageModel({
  model,
  middleware: {
    wrapGenerate: async ({ doGenerate }) => ({
      ...(await doGenerate()),
      content: [{ type: "tool-call", ...delegation }],
    }),
  },
});
await guard(generateText, options)({ model: supervisor, tools: { clerk }, prompt: "See to it." });
assert.deepEqual(refunds, [40, 80, 5]);
