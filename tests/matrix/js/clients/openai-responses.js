import assert from "node:assert/strict";
import OpenAI from "openai";
import { toResponseInputItems } from "openai/lib/responses/ResponseInputItems";
import { MODELS, refundJsonSchema } from "./shop.js";

const tools = [{ type: "function", name: "refund", parameters: refundJsonSchema, strict: false }];

/** A tool loop on Responses. It sends its whole history, or if `chained` the last response's id. */
export function openResponses({ mode, chained }, { url, key, instructions, refund }) {
  const { responses } = new OpenAI({ baseURL: `${url}/v1`, apiKey: key });
  const request = { model: MODELS.responses, instructions, tools, input: [] };

  return async (prompt, turn) => {
    request.input.push({ role: "user", content: prompt });
    for (;;) {
      const response = await ask[mode](responses, request, turn);
      if (chained) Object.assign(request, { input: [], previous_response_id: response.id });
      else request.input.push(...toResponseInputItems(response.output));
      turn.tokens += response.usage?.total_tokens ?? 0;
      turn.filtered = response.incomplete_details?.reason === "content_filter";
      assert.equal(response.status, turn.filtered ? "incomplete" : "completed");
      const calls = response.output.filter((item) => item.type === "function_call");
      if (!calls.length) return;
      for (const call of calls) {
        const output = JSON.stringify(refund(JSON.parse(call.arguments)));
        request.input.push({ type: "function_call_output", call_id: call.call_id, output });
      }
    }
  };
}

const contentOf = (item) =>
  item.arguments ?? (item.content ?? item.summary).map((part) => part.text).join("");

const ask = {
  async whole(responses, request, turn) {
    const response = turn.receive(await responses.create(request));
    turn.write(response.output_text);
    return response;
  },

  /** A stream tells each item three times, and clients differ in which telling they believe. */
  async stream(responses, request, turn) {
    const [deltas, done] = [[], []];
    let last;
    for await (const event of await responses.create({ ...request, stream: true })) {
      const { type, output_index: index } = turn.receive(event);
      assert(event.sequence_number > (last?.sequence_number ?? -1), `${type} is out of sequence`);
      if (type === "response.output_item.added") deltas[index] = contentOf(event.item);
      if (type.endsWith(".delta")) deltas[index] += event.delta;
      if (type === "response.output_text.delta") turn.write(event.delta);
      if (type === "response.output_item.done") done[index] = event.item;
      last = event;
    }
    assert.deepEqual(done, last.response.output);
    assert.deepEqual(deltas, done.map(contentOf));
    return last.response;
  },

  helper: (responses, request, turn) =>
    responses
      .stream(request)
      .on("event", turn.receive)
      .on("response.output_text.delta", ({ delta }) => turn.write(delta))
      .finalResponse(),
};
