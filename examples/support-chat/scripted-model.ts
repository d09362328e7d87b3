// Stands in for a model, so that the chat runs with no key. Like a model, it knows only its prompt.
import { randomUUID } from "node:crypto";
import { MockLanguageModelV4 } from "ai/test";

type Prompt = Parameters<MockLanguageModelV4["doGenerate"]>[0]["prompt"];
type Order = { order: string; item: string; price: number };

const STANDINGS = [
  ["waits for a reviewer", "Your refund is still with our team, and has not been paid yet."],
  ["waits for the user", "A refund is waiting for you to confirm it."],
  ["is approved", "Your refund is approved, and is about to be paid."],
  ["rejected by a reviewer", "Our team declined a refund."],
  ["has expired", "A refund expired before anybody decided on it."],
];

export const scriptedModel = new MockLanguageModelV4({
  async doGenerate({ prompt }) {
    const part = reply(prompt);
    return {
      content: [part],
      finishReason: { unified: part.type === "text" ? "stop" : "tool-calls", raw: undefined },
      usage: {
        inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
        outputTokens: { total: 0, text: 0, reasoning: 0 },
      },
      warnings: [],
    };
  },
});

function reply(prompt: Prompt) {
  const results = prompt
    .flatMap((message) => (message.role === "tool" ? message.content : []))
    .filter((part) => part.type === "tool-result");
  const userText = prompt
    .findLast((message) => message.role === "user")
    ?.content.map((part) => (part.type === "text" ? part.text : ""))
    .join("");
  const asked = userText?.toLowerCase() ?? "";
  const last = prompt.at(-1);
  const newest = last?.role === "tool" ? results.at(-1) : undefined;

  // A result that came late stands beside its call, and the adapter's note names that call.
  const late = results.find(({ toolCallId }) => userText?.includes(toolCallId));
  const settled = newest ?? late;
  if (settled?.toolName === "refund") return say(outcome(settled.output));

  if (/update|status|news/.test(asked)) {
    // After the instructions comes Wardkey's account of the held calls, if there are any.
    const held = prompt.filter((message) => message.role === "system")[1]?.content ?? "";
    const isWaiting = results.some(({ output }) => JSON.stringify(output).includes("was held"));
    return say(status(held, isWaiting));
  }
  if (!/refund|order|mug|lamp|espresso/.test(asked)) {
    return say("I can refund an order, or tell you how a refund is going.");
  }
  if (newest?.toolName !== "list_orders") return call("list_orders", {});
  if (newest.output.type !== "json")
    return say("I can’t see your orders just now. Please try again.");
  const orders = newest.output.value as Order[];
  const wanted = orders.find(({ order, item }) =>
    [order, ...item.split(" ")].some((word) => asked.includes(word.toLowerCase())),
  );
  if (wanted) return call("refund", { order: wanted.order, amount: wanted.price });
  const lines = orders.map(({ order, item, price }) => `${order}: ${item}, $${price}`);
  return say(`Which order is it about?\n${lines.join("\n")}`);
}

function outcome(output: { type: string; value?: unknown; reason?: string }): string {
  if (output.type === "json") {
    const { order, refunded } = output.value as { order: string; refunded: number };
    return `Done: I’ve refunded $${refunded} for order ${order}.`;
  }
  const told = String(output.value ?? output.reason ?? "");
  if (!told) return "All right, I won’t make that refund.";
  if (told.includes("a reviewer rejected")) {
    const message = told.match(/The reviewer says: (".*")$/)?.[1] ?? '""';
    return `I’m sorry, our team declined that refund. ${JSON.parse(message)}`;
  }
  const reason = told.match(/was not made: (.*?\.)\.? Try another way/)?.[1] ?? "";
  return `I’m sorry, that refund didn’t go through. ${reason}`;
}

function status(held: string, isWaiting: boolean): string {
  const news = STANDINGS.filter(([standing]) => held.includes(standing));
  if (news.length > 0) return news.map(([, answer]) => answer).join(" ");
  if (isWaiting) return "Your refund has not been paid yet, and I can’t check on it just now.";
  return "Nothing of yours is waiting.";
}

function say(text: string) {
  return { type: "text", text } as const;
}

function call(toolName: string, input: object) {
  const toolCallId = `call-${randomUUID()}`;
  return { type: "tool-call", toolCallId, toolName, input: JSON.stringify(input) } as const;
}
