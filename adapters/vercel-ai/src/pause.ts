// The SDK pauses only on a call that a model has just made, and needs each result beside its call.
// This file lets a call pause a second time, and lets a conversation go on while a call waits.
import type { LanguageModel, ModelMessage, ToolCallPart, ToolResultPart } from "ai";
import { approvalRequests, partsOf } from "./approvals.js";

const NOT_RUN = { type: "text", value: "This call is waiting, and has not run." } as const;
const UPDATED = "(From the application: the result of a tool call above has been updated.)";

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
  const results = new Map<string, { result: ToolResultPart; call: ModelMessage }>();
  const arranged: ModelMessage[] = [];
  for (const message of messages) {
    const kept = [];
    const placed: ToolResultPart[] = [];
    let isLate = false;
    for (const part of partsOf(message)) {
      const earlier = "toolCallId" in part ? results.get(part.toolCallId) : undefined;
      if (earlier && part.type === "tool-call" && part.providerOptions?.wardkey?.repeated) {
        earlier.result.output = NOT_RUN;
      } else if (earlier && part.type === "tool-result") {
        Object.assign(earlier.result, part);
        const spoken = arranged.findLast(({ role }) => role !== "tool");
        isLate ||= spoken?.content !== earlier.call.content;
      } else {
        kept.push(part);
      }
    }
    const isWhole = kept.length === partsOf(message).length;
    const rest = isWhole ? message : ({ ...message, content: kept } as ModelMessage);
    if (!isWhole && kept.every(({ type }) => type === "tool-approval-request")) {
      if (isLate) arranged.push({ role: "user", content: UPDATED });
      continue;
    }
    for (const part of kept) {
      if (part.type !== "tool-call" || !paused.has(part.toolCallId)) continue;
      const { toolCallId, toolName } = part;
      const result: ToolResultPart = { type: "tool-result", toolCallId, toolName, output: NOT_RUN };
      results.set(toolCallId, { result, call: rest });
      placed.push(result);
    }
    arranged.push(rest);
    if (placed.length > 0) arranged.push({ role: "tool", content: placed });
    if (isLate) arranged.push({ role: "user", content: UPDATED });
  }
  return arranged;
}
