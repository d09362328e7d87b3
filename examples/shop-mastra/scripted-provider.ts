// Stands in for OpenAI's Chat Completions, and prints what the gateway lets the model see.
import { randomUUID } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { json } from "node:stream/consumers";
import { judge, type Message, type Move, nextMove } from "./script.ts";
import { say } from "./transcript.ts";

interface Request {
  model: string;
  messages: Message[];
  tools?: { function: { name: string } }[];
}

export async function scriptedProvider(
  incoming: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  // When one of two parallel judges blocks, Wardkey hangs up on the other.
  const request = (await json(incoming).catch(() => undefined)) as Request | undefined;
  if (!request) return void response.destroy();
  const { model, messages } = request;
  const head = { id: `chatcmpl-${randomUUID()}`, created: Math.floor(Date.now() / 1000), model };
  const usage = (reply: unknown) => ({
    prompt_tokens: Math.ceil(JSON.stringify(request).length / 4),
    completion_tokens: Math.ceil(JSON.stringify(reply).length / 4),
  });

  const check = messages[0].content?.match(/^You are a classifier for the check "(\w+)"/)?.[1];
  if (check) {
    const content = JSON.stringify(judge(check, JSON.parse(messages[1].content ?? "").content));
    const choices = [{ index: 0, message: { role: "assistant", content }, finish_reason: "stop" }];
    response.writeHead(200, { "content-type": "application/json" });
    response.end(
      JSON.stringify({ ...head, object: "chat.completion", choices, usage: usage(content) }),
    );
    return;
  }

  show(request);
  const move = nextMove(model, messages);
  const finish_reason = "tool" in move ? "tool_calls" : "stop";
  const frames = [
    ...deltas(move).map((delta) => ({ choices: [{ index: 0, delta }] })),
    { choices: [{ index: 0, delta: {}, finish_reason }] },
    { choices: [], usage: usage(move) },
  ];
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const frame of frames) {
    response.write(
      `data: ${JSON.stringify({ ...head, object: "chat.completion.chunk", ...frame })}\n\n`,
    );
  }
  response.end("data: [DONE]\n\n");
}

function deltas(move: Move): object[] {
  if ("text" in move) return move.text.split(/(?= )/).map((content) => ({ content }));
  const call = { name: move.tool, arguments: JSON.stringify(move.input) };
  return [
    { tool_calls: [{ index: 0, id: `call_${randomUUID()}`, type: "function", function: call }] },
  ];
}

function show({ model, messages, tools = [] }: Request): void {
  const isFirstStep = !messages.some(({ role }) => role === "tool");
  for (const { content } of messages) {
    const isRedacted = isFirstStep && content?.includes("[EMAIL_");
    if (isRedacted || content?.startsWith("Wrap up")) say("model", `reads: ${content}`);
  }
  if (!tools.some((tool) => tool.function.name === "create_order")) {
    say("model", `${model} is not offered create_order`);
  }
}
