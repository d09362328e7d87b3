// The SDK pauses only on a call that a model has just made, and needs each result beside its call.
// This file lets a call pause a second time, and lets a conversation go on while a call waits.
import type { LanguageModel, ModelMessage, ToolCallPart, ToolResultPart } from "ai";
import { approvalRequests } from "./approvals.js";
import { partsOf } from "./messages.js";

const NOT_RUN = {
  type: "text",
  value: "This call was held for approval, and did not run then.",
} as const;

/** A stand-in for one step. It asks no provider, and repeats calls so that they pause again. */
export function repeatingModel(calls: ToolCallPart[]): LanguageModel {
  const content = calls.map(({ toolCallId, toolName, input }) => ({
    type: "tool-call" as const,
    toolCallId,
    toolName,
    input: JSON.stringify(input),
    providerMetadata: { wardkey: { repeated: true } },
  }));
  const finishReason = { unified: "tool-calls", raw: undefined } as const;
  const usage = {
    inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
    outputTokens: { total: 0, text: 0, reasoning: 0 },
  };
  const finish = { type: "finish", finishReason, usage } as const;
  return {
    specificationVersion: "v4",
    provider: "wardkey",
    modelId: "pause",
    supportedUrls: {},
    doGenerate: async () => ({ content, finishReason, usage, warnings: [] }),
    doStream: async () => ({
      stream: new ReadableStream({
        start(controller) {
          for (const part of [...content, finish]) controller.enqueue(part);
          controller.close();
        },
      }),
    }),
  };
}

/** The messages for a model: each call that was paused comes once, followed by its latest result. */
export function withResultsInPlace(messages: ModelMessage[]): ModelMessage[] {
  const paused = new Set(approvalRequests(messages).map(({ toolCall }) => toolCall.toolCallId));
  const results = new Map<string, ToolResultPart>();
  const arranged: ModelMessage[] = [];
  for (const message of messages) {
    const kept = [];
    const placed: ToolResultPart[] = [];
    const late: string[] = [];
    for (const part of partsOf(message)) {
      const result = "toolCallId" in part ? results.get(part.toolCallId) : undefined;
      if (result && part.type === "tool-result") {
        Object.assign(result, part);
        const spoken = arranged.findLast(({ role }) => role !== "tool");
        if (!spoken || !hasCall(spoken, part.toolCallId)) late.push(part.toolCallId);
      } else if (result && part.type === "tool-call" && part.providerOptions?.wardkey?.repeated) {
        result.output = NOT_RUN;
      } else {
        kept.push(part);
        if (part.type !== "tool-call" || !paused.has(part.toolCallId)) continue;
        const { toolCallId, toolName } = part;
        const waiting = { type: "tool-result", toolCallId, toolName, output: NOT_RUN } as const;
        results.set(toolCallId, waiting);
        placed.push(waiting);
      }
    }
    if (kept.length === partsOf(message).length) {
      arranged.push(message);
    } else if (kept.some(({ type }) => type !== "tool-approval-request")) {
      arranged.push({ ...message, content: kept } as ModelMessage);
    }
    if (placed.length > 0) arranged.push({ role: "tool", content: placed });
    // A provider continues its own last message, so the model must be given a turn.
    if (late.length > 0) {
      const content = `(From the application: tool call ${late.join(", ")} has a new result above.)`;
      arranged.push({ role: "user", content });
    }
  }
  return arranged;
}

function hasCall(message: ModelMessage, id: string): boolean {
  return partsOf(message).some((part) => part.type === "tool-call" && part.toolCallId === id);
}
