// Compiled, and never run: the adapter's types must fit the project's own Mastra.
import { Agent } from "@mastra/core/agent";
import { guard } from "wardkey-mastra";

const agent = new Agent({ id: "a", name: "A", instructions: "Help.", model: "openai/gpt-5.2" });
guard(agent, { waitSeconds: 300 }) satisfies Agent;

// @ts-expect-error This would pass if the package's types had decayed to `any`.
guard(agent, { waitSeconds: "soon" });
