// Who wrote what in the SDK's messages.
import type { ModelMessage } from "ai";

type Prompt = { messages?: ModelMessage[]; prompt?: string | ModelMessage[] };

export function messagesOf({ messages, prompt }: Prompt): ModelMessage[] {
  if (typeof prompt === "string") return [{ role: "user", content: prompt }];
  return messages ?? prompt ?? [];
}

export function partsOf({ content }: ModelMessage): Exclude<typeof content, string>[number][] {
  return typeof content === "string" ? [{ type: "text", text: content }] : content;
}

/** Only the last message is surely the user's: an earlier one may be a model's summary. */
export function userWords(messages: ModelMessage[]): string[] | undefined {
  const last = messages.at(-1);
  if (last?.role !== "user") return undefined;
  return partsOf(last).flatMap((part) => (part.type === "text" ? part.text : []));
}

/** The tools whose output a message holds. */
export function resultsIn(message: ModelMessage): string[] {
  return partsOf(message).flatMap((part) =>
    part.type === "tool-result" && part.output.type !== "execution-denied" ? part.toolName : [],
  );
}

export function hasAttachment(message: ModelMessage): boolean {
  return message.role === "user" && partsOf(message).some(({ type }) => type !== "text");
}
