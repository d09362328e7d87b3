// Asks through Mastra for a refund, for the same one again, and for one that is too large.
import assert from "node:assert/strict";
import { appendFileSync } from "node:fs";
import { Agent } from "@mastra/core/agent";
import { MastraLanguageModelV2Mock } from "@mastra/core/test-utils/llm-mock";
import { createTool } from "@mastra/core/tools";
import { DeniedError, type GuardOptions, guard } from "wardkey-mastra";
import { z } from "zod";

// @ts-expect-error This would pass if the package's types had decayed to `any`.
({ waitSeconds: "soon" }) satisfies GuardOptions;

const refund = createTool({
  id: "refund",
  description: "Refund an amount for an order",
  inputSchema: z.object({ order: z.string(), amount: z.number() }),
  async execute({ order, amount }) {
    appendFileSync("payments.txt", `${order} ${amount}\n`);
    return "paid";
  },
});

async function ask(order: string, amount: number): Promise<unknown> {
  const input = JSON.stringify({ order, amount });
  const model = new MastraLanguageModelV2Mock({
    async doGenerate({ prompt }) {
      const answered = prompt.at(-1)?.role === "tool";
      return {
        content: answered
          ? [{ type: "text", text: "Done." }]
          : [{ type: "tool-call", toolCallId: "call-1", toolName: "refund", input }],
        finishReason: answered ? "stop" : "tool-calls",
        usage: { inputTokens: 1, outputTokens: 1, totalTokens: 2 },
        warnings: [],
      };
    },
  });
  const errors: unknown[] = [];
  const agent = guard(
    new Agent({ id: "support", name: "Support", instructions: "Help.", model, tools: { refund } }),
    { onError: (error) => void errors.push(error) },
  );
  const { toolResults } = await agent.generate(`Refund ${amount} for ${order}.`);
  return errors[0] ?? toolResults[0]?.payload.result;
}

assert.equal(await ask("A-1", 15), "paid");
assert.ok((await ask("A-1", 15)) instanceof DeniedError);
assert.ok((await ask("A-2", 500)) instanceof DeniedError);
