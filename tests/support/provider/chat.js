// OpenAI Chat Completions.
import { called, paired, returned, said } from "./conversation.js";
import { newId, now, openAiError, pieces, Refusal, textOf } from "./wire.js";

export const chat = { read, answer, frames, error: openAiError };

function read(body) {
  if (body.stream_options && !body.stream) {
    throw new Refusal("'stream_options' is only allowed when 'stream' is enabled.");
  }
  return {
    conversation: paired(body.messages.flatMap(entries)),
    tools: (body.tools ?? []).map((tool) => tool.function.name),
    wantsJson: body.response_format?.type === "json_schema",
  };
}

function entries({ role, content, tool_calls, tool_call_id }) {
  if (tool_calls?.length === 0) throw new Refusal("Invalid 'tool_calls': empty array.");
  if (content == null && !tool_calls) throw new Refusal("Invalid 'content': expected a string.");
  if (role === "tool") return [returned(tool_call_id, textOf(content))];
  const calls = (tool_calls ?? []).map(({ id, function: f }) => called(id, f.name, f.arguments));
  return [...said(role, textOf(content)), ...calls];
}

function answer({ text = null, calls, tokens, outputTokens }, { model }) {
  const message = { role: "assistant", content: text, refusal: null, annotations: [] };
  if (calls.length) {
    message.tool_calls = calls.map((call) => ({
      id: newId("call_"),
      type: "function",
      function: { name: call.name, arguments: JSON.stringify(call.arguments) },
    }));
  }
  const finish_reason = calls.length ? "tool_calls" : "stop";
  return {
    id: newId("chatcmpl-"),
    object: "chat.completion",
    created: now(),
    model,
    choices: [{ index: 0, message, logprobs: null, finish_reason }],
    usage: {
      prompt_tokens: tokens,
      completion_tokens: outputTokens,
      total_tokens: tokens + outputTokens,
      prompt_tokens_details: { cached_tokens: 0, audio_tokens: 0 },
      completion_tokens_details: { reasoning_tokens: 8, audio_tokens: 0 },
    },
    service_tier: "default",
    system_fingerprint: null,
  };
}

function* frames({ choices: [choice], usage, ...head }, body) {
  const counted = body.stream_options?.include_usage;
  const base = { ...head, object: "chat.completion.chunk", ...(counted && { usage: null }) };
  const chunk = (delta, finish_reason = null) => ({
    data: { ...base, choices: [{ index: 0, delta, logprobs: null, finish_reason }] },
    text: delta.content ?? "",
  });
  const { content, tool_calls = [] } = choice.message;
  // With no text, the role comes in the chunk that opens the first call.
  const opening = { role: "assistant", content: content === null ? null : "", refusal: null };
  if (content !== null) yield chunk(opening);
  for (const piece of pieces(content ?? "")) yield chunk({ content: piece });
  for (const [index, call] of tool_calls.entries()) {
    yield chunk({
      ...(content === null && index === 0 && opening),
      tool_calls: [{ index, ...call, function: { ...call.function, arguments: "" } }],
    });
    for (const piece of pieces(call.function.arguments)) {
      yield chunk({ tool_calls: [{ index, function: { arguments: piece } }] });
    }
  }
  yield chunk({}, choice.finish_reason);
  if (counted) yield { data: { ...base, choices: [], usage } };
  yield { data: "[DONE]" };
}
