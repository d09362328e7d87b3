// OpenAI Responses.
import { called, paired, returned, said } from "./conversation.js";
import { inputOf, remember, seal } from "./stored-items.js";
import { newId, now, openAiError, pieces, Refusal, textOf } from "./wire.js";

export const responses = { read, answer, frames, error: openAiError };

function read(body) {
  const input = inputOf(body);
  return {
    input,
    conversation: paired([...said("system", body.instructions), ...input.flatMap(entries)]),
    tools: (body.tools ?? []).map((tool) => tool.name),
    wantsJson: body.text?.format?.type === "json_schema",
  };
}

function entries(item) {
  switch (item.type) {
    case "message": {
      const wrong = item.role === "assistant" ? "input_text" : "output_text";
      if (Array.isArray(item.content) && item.content.some((part) => part.type === wrong)) {
        throw new Refusal(`Invalid value: '${wrong}', in a message of the ${item.role}.`);
      }
      return said(item.role, textOf(item.content));
    }
    case "function_call":
      return called(item.call_id, item.name, item.arguments);
    case "function_call_output":
      return returned(item.call_id, textOf(item.output));
    case "reasoning":
      return [];
    default:
      throw new Refusal(`Invalid value: '${item.type}'.`);
  }
}

function answer(reply, body, { input }) {
  const response = {
    id: newId("resp_"),
    object: "response",
    created_at: now(),
    status: "completed",
    background: false,
    error: null,
    incomplete_details: null,
    instructions: body.instructions ?? null,
    max_output_tokens: body.max_output_tokens ?? null,
    model: body.model,
    output: outputOf(reply, body),
    parallel_tool_calls: true,
    previous_response_id: body.previous_response_id ?? null,
    reasoning: { effort: "medium", summary: "detailed" },
    service_tier: "default",
    store: body.store ?? true,
    temperature: 1,
    text: body.text ?? { format: { type: "text" } },
    tool_choice: body.tool_choice ?? "auto",
    tools: body.tools ?? [],
    top_p: 1,
    truncation: "disabled",
    usage: {
      input_tokens: 120,
      input_tokens_details: { cached_tokens: 0, cache_write_tokens: 0 },
      output_tokens: 30,
      output_tokens_details: { reasoning_tokens: 8 },
      total_tokens: 150,
    },
    metadata: {},
  };
  remember(response, input);
  return response;
}

function outputOf({ thought, text, calls }, { include }) {
  const output = [];
  const status = "completed";
  if (thought) {
    const id = newId("rs_");
    const summary = [{ type: "summary_text", text: thought }];
    const sealed = include?.includes("reasoning.encrypted_content");
    output.push({ id, type: "reasoning", summary, ...(sealed && { encrypted_content: seal(id) }) });
  }
  if (text) {
    const content = [{ type: "output_text", annotations: [], logprobs: [], text }];
    output.push({ id: newId("msg_"), type: "message", status, role: "assistant", content });
  }
  for (const { name, arguments: input } of calls) {
    const call = { call_id: newId("call_"), name, arguments: JSON.stringify(input) };
    output.push({ id: newId("fc_"), type: "function_call", status, ...call });
  }
  return output;
}

function* frames(response) {
  let sequence_number = 0;
  for (const [name, fields] of events(response)) {
    const type = `response.${name}`;
    const data = { type, sequence_number: sequence_number++, ...fields };
    yield { event: type, data, text: name === "output_text.delta" ? fields.delta : "" };
  }
}

function* events(response) {
  const begun = { ...response, status: "in_progress", output: [], usage: null };
  yield ["created", { response: begun }];
  yield ["in_progress", { response: begun }];
  for (const [output_index, item] of response.output.entries()) {
    const { emptied, fill } = itemStreams[item.type];
    yield ["output_item.added", { output_index, item: { ...item, ...emptied } }];
    yield* fill(item, { item_id: item.id, output_index });
    yield ["output_item.done", { output_index, item }];
  }
  yield ["completed", { response }];
}

/** For each type of item, the fields that start empty, and the events that fill them. */
const itemStreams = {
  reasoning: {
    emptied: { summary: [] },
    *fill({ summary: [part] }, place) {
      const at = { ...place, summary_index: 0 };
      yield ["reasoning_summary_part.added", { ...at, part: { ...part, text: "" } }];
      for (const delta of pieces(part.text))
        yield ["reasoning_summary_text.delta", { ...at, delta }];
      yield ["reasoning_summary_text.done", { ...at, text: part.text }];
      yield ["reasoning_summary_part.done", { ...at, part }];
    },
  },
  message: {
    emptied: { status: "in_progress", content: [] },
    *fill({ content: [part] }, place) {
      const at = { ...place, content_index: 0 };
      yield ["content_part.added", { ...at, part: { ...part, text: "" } }];
      for (const delta of pieces(part.text)) {
        yield ["output_text.delta", { ...at, delta, logprobs: [] }];
      }
      yield ["output_text.done", { ...at, text: part.text, logprobs: [] }];
      yield ["content_part.done", { ...at, part }];
    },
  },
  function_call: {
    emptied: { status: "in_progress", arguments: "" },
    *fill(call, at) {
      for (const delta of pieces(call.arguments)) {
        yield ["function_call_arguments.delta", { ...at, delta }];
      }
      yield ["function_call_arguments.done", { ...at, arguments: call.arguments }];
    },
  },
};
