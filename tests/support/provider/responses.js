// OpenAI Responses.
import { called, paired, returned, said } from "./conversation.js";
import { inputOf, remember, seal } from "./stored-items.js";
import { newId, now, openAiError, pieces, Refusal, textOf } from "./wire.js";

export const responses = { read, answer, frames, error: openAiError };

const COMPACTED = seal("the conversation so far");

function read(body) {
  const input = inputOf(body);
  const tools = [body, ...input].flatMap((holder) => holder.tools ?? []);
  return {
    input,
    conversation: paired([...said("system", body.instructions), ...input.flatMap(entries)]),
    tools: tools.flatMap((tool) => tool.tools ?? tool).map((tool) => tool.name ?? tool.type),
    compacts: input.at(-1)?.type === "compaction_trigger",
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
    case "custom_tool_call":
      return called(item.call_id, item.name, item.input);
    case "tool_search_call":
      return called(item.call_id, "tool_search", JSON.stringify(item.arguments));
    case "function_call_output":
    case "custom_tool_call_output":
      return returned(item.call_id, textOf(item.output));
    case "tool_search_output":
      return returned(item.call_id, JSON.stringify(item.tools));
    case "agent_message":
      return said(
        "agent",
        item.content.map((part) => part.text ?? part.encrypted_content).join(""),
      );
    case "compaction":
      if (item.encrypted_content !== COMPACTED) throw new Refusal("Invalid compaction item.");
      return [];
    case "additional_tools":
    case "compaction_trigger":
    case "configuration_update":
    case "reasoning":
      return [];
    default:
      throw new Refusal(`Invalid value: '${item.type}'.`);
  }
}

function answer(reply, body, { input }) {
  const { tokens, outputTokens } = reply;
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
      input_tokens: tokens,
      input_tokens_details: { cached_tokens: 0, cache_write_tokens: 0 },
      output_tokens: outputTokens,
      output_tokens_details: { reasoning_tokens: 8 },
      total_tokens: tokens + outputTokens,
    },
    metadata: {},
  };
  remember(response, input);
  return response;
}

function outputOf({ thought, text, calls, compacts }, { include }) {
  if (compacts) return [{ id: newId("cmp_"), type: "compaction", encrypted_content: COMPACTED }];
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
  for (const call of calls) output.push({ ...itemOf(call), status, call_id: newId("call_") });
  return output;
}

function itemOf({ name, namespace, arguments: values, input, search }) {
  if (search) {
    return { id: newId("tsc_"), type: "tool_search_call", execution: "client", arguments: search };
  }
  const tool = { name, ...(namespace && { namespace }) };
  if (input) return { id: newId("ctc_"), type: "custom_tool_call", ...tool, input };
  return { id: newId("fc_"), type: "function_call", ...tool, arguments: JSON.stringify(values) };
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
  custom_tool_call: {
    emptied: { status: "in_progress", input: "" },
    *fill({ input }, at) {
      for (const delta of pieces(input)) yield ["custom_tool_call_input.delta", { ...at, delta }];
      yield ["custom_tool_call_input.done", { ...at, input }];
    },
  },
  tool_search_call: { emptied: { status: "in_progress", arguments: {} }, fill: () => [] },
  compaction: { emptied: {}, fill: () => [] },
};
