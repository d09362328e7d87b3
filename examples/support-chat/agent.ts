// The agent, and the three things that start a turn: a message, the customer's answer, and a notice.
import { appendFileSync } from "node:fs";
import { openai } from "@ai-sdk/openai";
import { type ModelMessage, ToolLoopAgent, tool } from "ai";
import {
  currentActionId,
  guard,
  heldCalls,
  noEffect,
  resumeMessage,
  Wardkey,
} from "wardkey-vercel-ai";
import { z } from "zod";
import { dataFile, updateChat } from "./chats.ts";
import { scriptedModel } from "./scripted-model.ts";

const ORDERS = [
  { order: "A-1001", item: "Stoneware mug", price: 18 },
  { order: "A-1002", item: "Desk lamp", price: 80 },
  { order: "A-1003", item: "Espresso machine", price: 640 },
];

const client = new Wardkey();

const agent = new ToolLoopAgent({
  model: process.env.OPENAI_API_KEY ? openai("gpt-5.2") : scriptedModel,
  instructions: "You help a customer of the shop Fern & Field with orders and refunds. Be brief.",
  tools: {
    list_orders: tool({
      description: "List the customer's orders, with prices in USD",
      inputSchema: z.object({}),
      execute: () => ORDERS,
    }),
    refund: tool({
      description: "Refund an order, in USD",
      inputSchema: z.object({ order: z.string(), amount: z.number() }),
      execute({ order, amount }) {
        if (!ORDERS.some((known) => known.order === order && amount <= known.price)) {
          throw noEffect(new Error("The customer has no such order, or paid less for it."));
        }
        const payment = { order, amount, idempotencyKey: currentActionId() };
        appendFileSync(dataFile("refunds.jsonl"), `${JSON.stringify(payment)}\n`);
        return { order, refunded: amount };
      },
    }),
  },
});

export function say(chat: string, text: string) {
  return takeTurn(chat, () => ({ role: "user", content: text }));
}

/** The customer's yes or no. A yes counts only if Wardkey asks them, and a no always ends the call. */
export function answer(chat: string, approvalId: string, approved: boolean) {
  return takeTurn(chat, (messages) => {
    if (!heldCalls(messages).some((call) => call.approvalId === approvalId)) return undefined;
    return { role: "tool", content: [{ type: "tool-approval-response", approvalId, approved }] };
  });
}

/** Goes on with the chat that waits for a decided action. Returns whether it no longer waits. */
export async function resume(actionId: string): Promise<boolean> {
  const { session: chat } = await client.get(actionId);
  if (!chat) return true;
  const messages = await takeTurn(chat, (messages) => resumeMessage(messages, actionId));
  return heldCalls(messages).every((call) => call.actionId !== actionId);
}

function takeTurn(chat: string, next: (messages: ModelMessage[]) => ModelMessage | undefined) {
  return updateChat(chat, async (history) => {
    const message = next(history);
    if (!message) return history;
    const messages = [...history, message];
    // Each chat here has a customer of its own. A shop would name the one who is signed in.
    const guarded = guard(agent, { client, session: chat, endUser: `customer-${chat}` });
    const { responseMessages } = await guarded.generate({ messages });
    return [...messages, ...responseMessages];
  });
}
