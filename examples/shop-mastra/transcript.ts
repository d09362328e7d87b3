import type { Agent } from "@mastra/core/agent";
import type { WardkeyEvent } from "wardkey-mastra";

/** Streams one turn and prints what happens in it. Returns the tools that gave a result. */
export async function converse(agent: Agent, customer: string): Promise<string[]> {
  say("customer", customer);
  const called: string[] = [];
  let reply = "";
  for await (const chunk of (await agent.stream(customer)).fullStream) {
    if (chunk.type === "data-wardkey") {
      say("wardkey", describe(chunk.data as WardkeyEvent));
    } else if (chunk.type === "text-delta") {
      reply += chunk.payload.text;
    } else if (chunk.type === "tool-result") {
      const { toolName, args } = chunk.payload;
      called.push(toolName);
      say("tool", `${toolName} ${JSON.stringify(args)}`);
    } else if (chunk.type === "tripwire") {
      say("tripwire", chunk.payload.reason);
    } else if (chunk.type === "error") {
      throw chunk.payload.error;
    }
  }
  if (reply) say("agent", reply);
  return called;
}

export function say(who: string, what: string): void {
  console.log(who.padEnd(11) + what.replace(/\n+/g, `\n${" ".repeat(11)}`));
}

function describe({ type, processor, data }: WardkeyEvent): string {
  switch (type) {
    case "route":
      return `step ${data.step} goes to ${data.model}`;
    case "cost":
      return `$${data.run_usd.toFixed(5)} of $${data.limit_usd}${data.final ? "" : ", estimated"}`;
    case "retry":
      return `${processor} rejected a reply: ${data.feedback}`;
    case "abort":
      return `${processor} stopped the turn: ${judgement(data.metadata) ?? data.reason}`;
    case "escalation":
      return `${data.action} waits in \`wardkey review\`: ${data.reason}`;
    default:
      return `${type} ${JSON.stringify(data)}`;
  }
}

function judgement(metadata?: { category?: string; confidence?: number }): string | undefined {
  return metadata?.category && `${metadata.category}, with confidence ${metadata.confidence}`;
}
