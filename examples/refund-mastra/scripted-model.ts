import { MastraLanguageModelV2Mock } from "@mastra/core/test-utils/llm-mock";

const calls = [
  { toolName: "lookup_order", input: '{"order":"A-1001"}' },
  { toolName: "refund", input: '{"order":"A-1001","amount":80}' },
];

/** Makes the calls in turn, then reads out the last result. It keeps no state but the prompt. */
export const scriptedModel = new MastraLanguageModelV2Mock({
  provider: "example",
  modelId: "scripted",
  async doGenerate({ prompt }) {
    const results = prompt.flatMap((message) => (message.role === "tool" ? message.content : []));
    const next = calls[results.length];
    const text = `Your refund: ${JSON.stringify(results.at(-1)?.output.value)}`;
    return {
      content: [
        next
          ? { type: "tool-call", toolCallId: `call-${results.length}`, ...next }
          : { type: "text", text },
      ],
      finishReason: next ? "tool-calls" : "stop",
      usage: { inputTokens: undefined, outputTokens: undefined, totalTokens: undefined },
      warnings: [],
    };
  },
});
