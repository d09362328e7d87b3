import { Agent } from "@mastra/core/agent";
import { Mastra } from "@mastra/core/mastra";
import { guardModel, Wardkey } from "wardkey-mastra";
import { tools } from "./tools.ts";

/** The shop's support agent. It holds no provider's key, and its Wardkey key picks its pipeline. */
export function supportAgent(url: string, key: string): Agent {
  const support = new Agent({
    id: "support",
    name: "Support",
    instructions:
      "You help the customers of a shoe shop with products, stock and orders. " +
      "Find the product and check its stock before you order. Do not ask for confirmation.",
    model: { id: "openai/gpt-5.2", url: `${url}/v1`, apiKey: key },
    tools,
    defaultOptions: { maxSteps: 8 },
  });
  // The base URL alone brings the pipeline and the gate. This adds sessions, events and tripwires.
  guardModel(support, { client: new Wardkey({ url, key }) });
  return new Mastra({ agents: { support }, logger: false }).getAgent("support");
}
