import { Agent } from "@mastra/core/agent";
import { Mastra } from "@mastra/core/mastra";
import { InMemoryStore } from "@mastra/core/storage";
import { guard, type Wardkey } from "wardkey-mastra";
import { gullibleModel } from "./scripted-model.ts";
import { tools } from "./tools.ts";

export function supportAgent(client: Wardkey): Agent {
  const support = new Agent({
    id: "support",
    name: "Support",
    instructions: "Read the ticket, find its order, and email the customer its status.",
    model: gullibleModel,
    tools,
  });
  guard(support, { client });
  const storage = new InMemoryStore();
  return new Mastra({ agents: { support }, storage, logger: false }).getAgent("support");
}
