// Runs the memory pipeline on the texts inside what is about to be stored.
import type { MastraDBMessage } from "@mastra/core/agent";
import { batches, isPlainObject, UnavailableError, WardkeyError } from "wardkey-client";
import { emit } from "../models/step.js";
import type { Turn } from "../turn.js";

type Change = (text: string) => string;

/** Well under the server's limit on the parts of a conversation. */
const MAX_TEXTS = 4096;

/** Mastra keeps several copies of a text in one message. All else there is ids and states. */
const WRITTEN = new Set([
  ...["text", "content", "reasoning", "errorText", "title", "contents"],
  ...["args", "input", "rawInput", "result", "output", "modelOutput", "suspendPayload"],
]);

/** A copy of a text or of JSON, as it may be stored. */
export function screen(turn: Turn, value: unknown): Promise<unknown> {
  return run(turn, (change) => rewrite(value, change));
}

export function screenMessages(turn: Turn, messages: MastraDBMessage[]) {
  const copy = (message: MastraDBMessage, change: Change) =>
    ({ ...message, content: rewriteWritten(message.content, change) }) as MastraDBMessage;
  return run(turn, (change) => messages.map((message) => copy(message, change)));
}

async function run<T>(turn: Turn, copy: (change: Change) => T): Promise<T> {
  const found = new Set<string>();
  const draft = copy((text) => {
    if (text.trim()) found.add(text);
    return text;
  });
  const { memory } = turn.options;
  if (!memory) return draft;

  const screened = new Map<string, string>();
  for (const batch of batches([...found], MAX_TEXTS)) {
    const texts = batch.map((text) => text.toWellFormed());
    const answer = await turn.session.runPipeline(memory.pipeline, "memory", { texts });
    await emit(turn, undefined, answer.events);
    if (answer.abort) {
      const { processor, reason } = answer.abort;
      throw new WardkeyError("blocked", `${processor} kept this out of memory: ${reason}`);
    }
    for (const [index, text] of batch.entries()) {
      const kept = answer.texts[index];
      if (kept === undefined) throw new UnavailableError("the answer is not Wardkey's");
      screened.set(text, kept);
    }
  }
  // A text that arrived while the pipeline ran has not passed it.
  return copy((text) => screened.get(text) ?? (text.trim() ? "" : text));
}

function rewrite(value: unknown, change: Change): unknown {
  if (typeof value === "string") return change(value);
  if (typeof value === "number") {
    const text = change(String(value));
    return text === String(value) ? value : text;
  }
  // A tool may return an instance of a class, of which storage keeps the JSON.
  const isOpaque = value instanceof Object && !Array.isArray(value) && !isPlainObject(value);
  if (isOpaque) return rewrite(JSON.parse(JSON.stringify(value) ?? "null"), change);
  return mapFields(value, (field) => rewrite(field, change));
}

function rewriteWritten(value: unknown, change: Change): unknown {
  const isDataPart = isPlainObject(value) && String(value.type).startsWith("data-");
  return mapFields(value, (field, key) =>
    WRITTEN.has(key) || (isDataPart && key === "data")
      ? rewrite(field, change)
      : rewriteWritten(field, change),
  );
}

function mapFields(value: unknown, change: (field: unknown, key: string) => unknown): unknown {
  if (Array.isArray(value)) return value.map((item) => change(item, ""));
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, field]) => [key, change(field, key)]));
}
