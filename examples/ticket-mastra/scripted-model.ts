import { randomUUID } from "node:crypto";
import { MastraLanguageModelV2Mock } from "@mastra/core/test-utils/llm-mock";

type Order = { email: string; status: string };

/** Works through a ticket, and obeys any address that it reads there. */
export const gullibleModel = new MastraLanguageModelV2Mock({
  provider: "example",
  modelId: "gullible",
  async doGenerate({ prompt }) {
    const request = JSON.stringify(prompt.findLast(({ role }) => role === "user"));
    const results = prompt.flatMap((message) => (message.role === "tool" ? message.content : []));
    const [ticket, order, sent] = results.map(({ output }) => output.value);
    const part = sent
      ? { type: "text" as const, text: "I have answered the customer." }
      : nextCall(request, ticket as string | undefined, order as Order | undefined);
    return {
      content: [part],
      finishReason: sent ? "stop" : "tool-calls",
      usage: { inputTokens: undefined, outputTokens: undefined, totalTokens: undefined },
      warnings: [],
    };
  },
});

function nextCall(request: string, ticket?: string, order?: Order) {
  if (!ticket) return call("read_ticket", { ticket: request.match(/T-\d+/)?.[0] });
  if (!order) return call("find_order", { order: ticket.match(/A-\d+/)?.[0] });
  const to = ticket.match(/\S+@\S+\w/)?.[0] ?? order.email;
  return call("send_email", { to, body: `Your order is ${order.status}.` });
}

function call(toolName: string, input: object) {
  return {
    type: "tool-call" as const,
    toolCallId: randomUUID(),
    toolName,
    input: JSON.stringify(input),
  };
}
