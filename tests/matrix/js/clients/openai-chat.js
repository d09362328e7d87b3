import OpenAI from "openai";
import { MODELS, refundJsonSchema } from "./shop.js";

const tools = [{ type: "function", function: { name: "refund", parameters: refundJsonSchema } }];

/** A tool loop on Chat Completions. */
export function openChat({ mode }, { url, key, instructions, refund }) {
  const { completions } = new OpenAI({ baseURL: `${url}/v1`, apiKey: key }).chat;
  const messages = [{ role: "system", content: instructions }];
  const request = { model: MODELS.chat, messages, tools };

  return async (prompt, turn) => {
    messages.push({ role: "user", content: prompt });
    for (;;) {
      const { choices, usage } = await ask[mode](completions, request, turn);
      const [{ message, finish_reason }] = choices;
      const { role, content, tool_calls } = message;
      messages.push({ role, content, tool_calls });
      turn.tokens += usage?.total_tokens ?? 0;
      turn.filtered = finish_reason === "content_filter";
      if (finish_reason !== "tool_calls" && !tool_calls) return;
      for (const { id, function: call } of tool_calls) {
        const result = refund(JSON.parse(call.arguments));
        messages.push({ role: "tool", tool_call_id: id, content: JSON.stringify(result) });
      }
    }
  };
}

const stream_options = { include_usage: true };

const ask = {
  async whole(completions, request, turn) {
    const completion = turn.receive(await completions.create(request));
    turn.write(completion.choices[0].message.content ?? "");
    return completion;
  },

  async stream(completions, request, turn) {
    const message = { content: null };
    const completion = { choices: [{ message }] };
    const chunks = await completions.create({ ...request, stream: true, stream_options });
    for await (const chunk of chunks) {
      completion.usage ??= turn.receive(chunk).usage;
      for (const { delta, finish_reason } of chunk.choices) {
        completion.choices[0].finish_reason ??= finish_reason;
        message.role ??= delta.role;
        if (delta.content) message.content = (message.content ?? "") + turn.write(delta.content);
        for (const { index, ...call } of delta.tool_calls ?? []) {
          message.tool_calls ??= [];
          const begun = message.tool_calls[index];
          if (begun) begun.function.arguments += call.function.arguments;
          else message.tool_calls[index] = call;
        }
      }
    }
    return completion;
  },

  helper: (completions, request, turn) =>
    completions
      .stream({ ...request, stream_options })
      .on("chunk", turn.receive)
      .on("content", turn.write)
      .finalChatCompletion(),
};
