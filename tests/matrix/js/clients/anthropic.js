import assert from "node:assert/strict";
import Anthropic from "@anthropic-ai/sdk";
import { MODELS, refundJsonSchema } from "./shop.js";

const tools = [{ name: "refund", input_schema: refundJsonSchema }];

/** A tool loop on Messages. */
export function openMessages({ mode }, { url, key, instructions, refund }) {
  const client = new Anthropic({ baseURL: url, apiKey: key, authToken: null });
  const messages = [];
  const request = {
    model: MODELS.messages,
    max_tokens: 2048,
    system: instructions,
    tools,
    messages,
  };

  return async (prompt, turn) => {
    messages.push({ role: "user", content: prompt });
    for (;;) {
      const { role, content, stop_reason, usage } = await ask[mode](client.messages, request, turn);
      messages.push({ role, content });
      turn.tokens += usage.input_tokens + usage.output_tokens;
      turn.filtered = stop_reason === "refusal";
      const calls = content.filter((block) => block.type === "tool_use");
      assert.equal(stop_reason === "tool_use", calls.length > 0, `stopped for ${stop_reason}`);
      if (!calls.length) return;
      const results = calls.map(({ id, input }) => ({
        type: "tool_result",
        tool_use_id: id,
        content: JSON.stringify(refund(input)),
      }));
      messages.push({ role: "user", content: results });
    }
  };
}

const ask = {
  async whole(messages, request, turn) {
    const message = turn.receive(await messages.create(request));
    for (const block of message.content) turn.write(block.text ?? "");
    return message;
  },

  /** Also checks that the blocks come in order, each closed before the next. */
  async stream(messages, request, turn) {
    let message, block, json, last;
    for await (const event of await messages.create({ ...request, stream: true })) {
      const { type, index, delta } = turn.receive(event);
      if (index !== undefined) assert.equal(index, message.content.length);
      if (type === "message_start") message = event.message;
      if (type === "content_block_start") [block, json] = [event.content_block, ""];
      if (delta?.type === "text_delta") block.text += turn.write(delta.text);
      if (delta?.type === "thinking_delta") block.thinking += delta.thinking;
      if (delta?.type === "signature_delta") block.signature = delta.signature;
      if (delta?.type === "input_json_delta") json += delta.partial_json;
      if (type === "content_block_stop") {
        message.content.push(json ? { ...block, input: JSON.parse(json) } : block);
      }
      if (type === "message_delta") {
        Object.assign(message, delta, { usage: { ...message.usage, ...event.usage } });
      }
      last = type;
    }
    assert.equal(last, "message_stop");
    return message;
  },

  helper: (messages, request, turn) =>
    messages.stream(request).on("streamEvent", turn.receive).on("text", turn.write).finalMessage(),
};
