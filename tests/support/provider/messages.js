// Anthropic Messages.
import { createHash } from "node:crypto";
import { called, paired, returned, said } from "./conversation.js";
import { newId, pieces, Refusal, textOf } from "./wire.js";

export const messages = { read, answer, frames, error };

/** The ids of the calls that followed a thinking block, and so must come back with it. */
const thoughtOut = new Set();

const sign = (thinking) => createHash("sha512").update(thinking).digest("base64");

function error({ message, status }) {
  const type = status === 401 ? "authentication_error" : "invalid_request_error";
  return { type: "error", error: { type, message }, request_id: newId("req_") };
}

function read(body, headers) {
  if (!headers["anthropic-version"]) throw new Refusal("anthropic-version: header is required");
  if (!body.max_tokens) throw new Refusal("max_tokens: Field required");
  if (body.messages.at(-1)?.role !== "user") {
    throw new Refusal("The conversation must end with a user message.");
  }
  const system = said("system", textOf(body.system));
  return {
    conversation: paired([...system, ...body.messages.flatMap(entries)]),
    tools: (body.tools ?? []).map((tool) => tool.name),
    wantsJson: Boolean(body.output_config?.format ?? body.output_format),
  };
}

function entries({ role, content }) {
  if (role !== "user" && role !== "assistant") throw new Refusal(`Unexpected role "${role}".`);
  if (!content.length) throw new Refusal("All messages must have non-empty content.");
  if (typeof content === "string") return said(role, content);
  return content.flatMap((block) => {
    switch (block.type) {
      case "text":
        if (!block.text.trim()) throw new Refusal("Text content blocks must be non-empty.");
        return said(role, block.text);
      case "thinking":
        if (block.signature !== sign(block.thinking)) {
          throw new Refusal("Invalid `signature` in `thinking` block.");
        }
        return [];
      case "tool_use":
        if (thoughtOut.has(block.id) && content[0].type !== "thinking") {
          throw new Refusal(`Expected \`thinking\`, but found \`${content[0].type}\`.`);
        }
        return called(block.id, block.name, JSON.stringify(block.input));
      case "tool_result":
        return returned(block.tool_use_id, textOf(block.content));
      default:
        throw new Refusal(`Unexpected block "${block.type}".`);
    }
  });
}

function answer({ thought, text, calls, tokens, outputTokens }, { model }) {
  const content = [];
  if (thought) content.push({ type: "thinking", thinking: thought, signature: sign(thought) });
  if (text) content.push({ type: "text", text });
  for (const { name, arguments: input } of calls) {
    const id = newId("toolu_");
    if (thought) thoughtOut.add(id);
    content.push({ type: "tool_use", id, name, input, caller: { type: "direct" } });
  }
  return {
    id: newId("msg_"),
    type: "message",
    role: "assistant",
    model,
    content,
    stop_reason: calls.length ? "tool_use" : "end_turn",
    stop_sequence: null,
    stop_details: null,
    usage: {
      input_tokens: tokens,
      cache_creation_input_tokens: 0,
      cache_read_input_tokens: 0,
      output_tokens: outputTokens,
      service_tier: "standard",
    },
  };
}

const frame = (type, fields, text) => ({ event: type, data: { type, ...fields }, text });

function* frames(message) {
  const { content, stop_reason, usage } = message;
  const begun = { content: [], stop_reason: null, usage: { ...usage, output_tokens: 1 } };
  yield frame("message_start", { message: { ...message, ...begun } });
  for (const [index, block] of content.entries()) {
    const [emptied, deltas] = takeApart(block);
    yield frame("content_block_start", { index, content_block: { ...block, ...emptied } });
    if (index === 0) yield frame("ping");
    for (const delta of deltas) yield frame("content_block_delta", { index, delta }, delta.text);
    yield frame("content_block_stop", { index });
  }
  const { service_tier: _, ...counts } = usage;
  const delta = { stop_reason, stop_sequence: null, stop_details: null };
  yield frame("message_delta", { delta, usage: counts });
  yield frame("message_stop");
}

/** The fields of a block that start empty, and the deltas that fill them. */
function takeApart({ type, text, thinking, signature, input }) {
  const deltas = (type, field, parts) => [...parts].map((part) => ({ type, [field]: part }));
  if (type === "text") return [{ text: "" }, deltas("text_delta", "text", pieces(text))];
  if (type === "tool_use") {
    const json = ["", ...pieces(JSON.stringify(input))];
    return [{ input: {} }, deltas("input_json_delta", "partial_json", json)];
  }
  const thoughts = deltas("thinking_delta", "thinking", pieces(thinking));
  return [{ thinking: "", signature: "" }, [...thoughts, { type: "signature_delta", signature }]];
}
