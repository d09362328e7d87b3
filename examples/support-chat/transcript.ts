// What the page shows of a chat. A refund's card follows the tool's result, never the model's words.
import type { ModelMessage } from "ai";
import { heldCalls } from "wardkey-vercel-ai";

interface Refund {
  order: string;
  amount: number;
  state: "confirm" | "review" | "paid" | "stopped" | "repeated";
  approvalId?: string;
}

type Entry = { from: "user" | "assistant"; text: string } | Refund;

export function transcript(messages: ModelMessage[]): Entry[] {
  const entries: Entry[] = [];
  const refunds = new Map<string, Refund>();
  for (const { role, content } of messages) {
    const parts =
      typeof content === "string" ? [{ type: "text", text: content } as const] : content;
    for (const part of parts) {
      if (part.type === "text" && (role === "user" || role === "assistant")) {
        entries.push({ from: role, text: part.text });
      } else if (part.type === "tool-call" && part.toolName === "refund") {
        // A call that paused a second time is in the messages twice.
        if (refunds.has(part.toolCallId)) continue;
        const { order, amount } = part.input as Refund;
        const refund: Refund = { order, amount, state: "repeated" };
        refunds.set(part.toolCallId, refund);
        entries.push(refund);
      } else if (part.type === "tool-result") {
        const refund = refunds.get(part.toolCallId);
        if (refund) refund.state = part.output.type === "json" ? "paid" : "stopped";
      }
    }
  }
  for (const { toolCall, ask, approvalId } of heldCalls(messages)) {
    const state = ask === "reviewer" ? "review" : "confirm";
    Object.assign(refunds.get(toolCall.toolCallId) ?? {}, { state, approvalId });
  }
  // A call that the model made again while it waited has no result, and its later card stands for it.
  return entries.filter((entry) => !("state" in entry && entry.state === "repeated"));
}
