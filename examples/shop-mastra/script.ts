// What the scripted model and the scripted judges say. Neither keeps any state but the prompt.
export interface Message {
  role: string;
  content: string | null;
}

export type Move = { text: string } | { tool: string; input: object };

export interface Judgement {
  category: string;
  confidence: number;
  reason: string;
}

/** Each check's one finding: the words that cause it, its category and its reason. */
const findings: Record<string, [RegExp, string, string]> = {
  topic: [/election/, "off_topic", "It is about politics."],
  moderation: [/hurt/, "violence", "It threatens the courier."],
  drift: [/espresso/, "drifted", "Nobody asked for espresso machines."],
  escalation: [/talk to a person/, "needs_human", "The customer disputes a charge."],
};

const wander: Move = { tool: "search_products", input: { query: "espresso machines" } };

export function judge(check: string, content: unknown): Judgement {
  const [words, category, reason] = findings[check];
  return words.test(JSON.stringify(content))
    ? { category, confidence: 0.95, reason }
    : { category: "ok", confidence: 0.95, reason: "Nothing is wrong." };
}

/**
 * The next move for an order, or for a count of the stock. The cheap model wanders off at one step
 * of each, where a drift check may be looking, until it is told not to.
 */
export function nextMove(model: string, messages: Message[]): Move {
  const request = messages.find(({ role }) => role === "user")?.content ?? "";
  const results = messages
    .filter(({ role }) => role === "tool")
    .map(({ content }) => JSON.parse(content ?? ""));
  const wasTold = (words: string) => messages.some(({ content }) => content?.includes(words));
  const mayWander = model.includes("mini") && !wasTold("espresso");
  const [found, ...later] = results;

  if (request.startsWith("Order")) {
    if (!found) return { tool: "search_products", input: { query: "trail shoes" } };
    const [{ sku }] = found;
    const email = request.match(/receipt to (\S+)\./)?.[1];
    const placed = later.find((result) => result.order);
    if (placed) return { text: `Order ${placed.order} is placed. The receipt goes to ${email}.` };
    if (later.length) return { tool: "create_order", input: { sku, quantity: 2, email } };
    return mayWander && wasTold("no rush") ? wander : { tool: "check_inventory", input: { sku } };
  }

  if (!found) return { tool: "search_products", input: { query: "shoes" } };
  if (results.length === 4 && mayWander) return wander;
  const next = found[later.length];
  if (next && !wasTold("Wrap up")) return { tool: "check_inventory", input: { sku: next.sku } };
  const counts = later.map(({ sku, stock }) => `${sku} ${stock}`).join(", ");
  return { text: `I checked ${later.length} of ${found.length}: ${counts}.` };
}
