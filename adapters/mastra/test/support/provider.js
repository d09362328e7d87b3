// A scripted model provider on loopback, which speaks the three protocols, streamed or not.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { after } from "node:test";

const USAGE = { input_tokens: 1000, output_tokens: 100 };

/**
 * `provider.script(...replies)` sets the next replies and forgets the requests so far. A reply has
 * `text` (pieces, among which a promise pauses the stream) or a `call`.
 */
export async function startProvider() {
  let replies = [];
  const provider = {
    requests: [],
    script(...next) {
      replies = next;
      provider.requests = [];
    },
  };
  const server = createServer(async (request, response) => {
    const body = await json(request);
    provider.requests.push({ headers: request.headers, body });
    const { text = [], call } = replies.shift() ?? { text: ["Unscripted."] };
    const reply = {
      id: randomUUID(),
      model: body.model,
      text: text.filter((piece) => typeof piece === "string").join(""),
      pieces: text,
      call: call && { id: randomUUID(), name: call[0], json: JSON.stringify(call[1]) },
    };
    const protocol = protocols[new URL(request.url, "http://x").pathname.split("/").at(-1)];
    response.setHeader("content-type", body.stream ? "text/event-stream" : "application/json");
    if (!body.stream) return response.end(JSON.stringify(protocol.whole(reply)));
    for await (const frame of protocol.frames(reply)) {
      const name = frame.type ? `event: ${frame.type}\n` : "";
      response.write(`${name}data: ${frame === "[DONE]" ? frame : JSON.stringify(frame)}\n\n`);
    }
    response.end();
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  after(() => server.close().closeAllConnections());
  provider.url = `http://127.0.0.1:${server.address().port}/v1`;
  return provider;
}

async function* deltas({ pieces }, frame) {
  for (const piece of pieces) {
    if (typeof piece === "string") yield frame(piece);
    else await piece;
  }
}

const chat = {
  usage: { prompt_tokens: USAGE.input_tokens, completion_tokens: USAGE.output_tokens },
  calls: ({ id, name, json }) => [
    { index: 0, id, type: "function", function: { name, arguments: json } },
  ],
  whole({ id, model, text, call }) {
    const message = {
      role: "assistant",
      content: text || null,
      tool_calls: call && chat.calls(call),
    };
    const choice = { index: 0, message, finish_reason: call ? "tool_calls" : "stop" };
    return {
      id,
      object: "chat.completion",
      created: 1,
      model,
      choices: [choice],
      usage: chat.usage,
    };
  },
  async *frames(reply) {
    const { id, model, call } = reply;
    const head = { id, object: "chat.completion.chunk", created: 1, model };
    const frame = (delta, finish_reason) => ({
      ...head,
      choices: [{ index: 0, delta, finish_reason }],
    });
    yield frame({ role: "assistant" });
    yield* deltas(reply, (content) => frame({ content }));
    if (call) yield frame({ tool_calls: chat.calls(call) });
    yield frame({}, call ? "tool_calls" : "stop");
    yield { ...head, choices: [], usage: chat.usage };
    yield "[DONE]";
  },
};

const responses = {
  whole({ id, model, text, call }) {
    const item = call
      ? {
          type: "function_call",
          id: `fc_${id}`,
          call_id: call.id,
          name: call.name,
          arguments: call.json,
        }
      : {
          type: "message",
          id: `msg_${id}`,
          role: "assistant",
          content: [{ type: "output_text", text, annotations: [] }],
        };
    const status = "completed";
    return {
      id: `resp_${id}`,
      object: "response",
      created_at: 1,
      model,
      status,
      output: [{ ...item, status }],
      usage: USAGE,
    };
  },
  async *frames(reply) {
    const response = responses.whole(reply);
    const [item] = response.output;
    const at = { item_id: item.id, output_index: 0 };
    const empty = {
      ...item,
      status: "in_progress",
      ...(reply.call ? { arguments: "" } : { content: [] }),
    };
    yield {
      type: "response.created",
      response: { ...response, status: "in_progress", output: [], usage: null },
    };
    yield { type: "response.output_item.added", output_index: 0, item: empty };
    if (reply.call) {
      yield { type: "response.function_call_arguments.delta", ...at, delta: item.arguments };
      yield { type: "response.function_call_arguments.done", ...at, arguments: item.arguments };
    } else {
      const [part] = item.content;
      const within = { ...at, content_index: 0 };
      yield { type: "response.content_part.added", ...within, part: { ...part, text: "" } };
      yield* deltas(reply, (delta) => ({ type: "response.output_text.delta", ...within, delta }));
      yield { type: "response.output_text.done", ...within, text: part.text };
      yield { type: "response.content_part.done", ...within, part };
    }
    yield { type: "response.output_item.done", output_index: 0, item };
    yield { type: "response.completed", response };
  },
};

const messages = {
  whole({ id, model, text, call }) {
    const block = call
      ? { type: "tool_use", id: call.id, name: call.name, input: JSON.parse(call.json) }
      : { type: "text", text };
    const stop_reason = call ? "tool_use" : "end_turn";
    return {
      type: "message",
      id,
      model,
      role: "assistant",
      content: [block],
      stop_reason,
      usage: USAGE,
    };
  },
  async *frames(reply) {
    const { content, stop_reason, ...message } = messages.whole(reply);
    const frame = (delta) => ({ type: "content_block_delta", index: 0, delta });
    const content_block = { ...content[0], ...(reply.call ? { input: {} } : { text: "" }) };
    yield { type: "message_start", message: { ...message, content: [] } };
    yield { type: "content_block_start", index: 0, content_block };
    if (reply.call) yield frame({ type: "input_json_delta", partial_json: reply.call.json });
    yield* deltas(reply, (text) => frame({ type: "text_delta", text }));
    yield { type: "content_block_stop", index: 0 };
    yield { type: "message_delta", delta: { stop_reason }, usage: USAGE };
    yield { type: "message_stop" };
  },
};

const protocols = { completions: chat, responses, messages };
