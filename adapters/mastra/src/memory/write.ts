// A write to memory, as an action of the built-in tool.
import type { MastraDBMessage } from "@mastra/core/agent";
import { type MemoryWrite, sha256, UnavailableError } from "wardkey-client";
import { report } from "../errors.js";
import { resolveFacts } from "../options.js";
import { originOf, type Turn } from "../turn.js";
import { screen, screenMessages } from "./screening.js";

const TOOL = "memory:write";

/**
 * Messages that may not be stored are reported and left out, and then this gives `undefined`. The
 * reply still reaches its user. `otherStores` get the labels beside the messages' threads.
 */
export async function writeMessages<T>(
  turn: Turn,
  messages: MastraDBMessage[],
  otherStores: string[],
  store: (judged: MastraDBMessage[]) => Promise<T>,
): Promise<{ stored: T } | undefined> {
  let hasBegun = false;
  try {
    const judged = await screenMessages(turn, messages);
    const threads = judged.flatMap(({ threadId }) => (threadId ? `thread:${threadId}` : []));
    const stores = [...new Set([...threads, ...otherStores])];
    const shown = judged.map(({ id, role, content }) => ({ id, role, content }));
    const content = asJson(shown, turn.session.client.recordErrorMessages);
    const stored = await write(turn, { stores, kind: "messages", content }, () => {
      hasBegun = true;
      return store(judged);
    });
    return { stored };
  } catch (error) {
    if (hasBegun) throw error;
    return tell(turn, error);
  }
}

/** A refusal is reported and thrown, so that the model hears of it. */
export async function writeWorkingMemory<T>(
  turn: Turn,
  name: string,
  workingMemory: unknown,
  store: (judged: unknown) => Promise<T>,
): Promise<T> {
  try {
    const judged = await screen(turn, workingMemory);
    const content = typeof judged === "string" ? judged : JSON.stringify(judged);
    return await write(turn, { stores: [name], kind: "working_memory", content }, () =>
      store(judged),
    );
  } catch (error) {
    await tell(turn, error);
    throw error;
  }
}

async function write<T>(turn: Turn, what: MemoryWrite, store: () => Promise<T>): Promise<T> {
  const { session, options } = turn;
  // The reply waits for this write, so a server that has been silent all turn gets one more short try.
  if (session.isStalled) await session.flushIfAvailable();
  if (session.isStalled) throw new UnavailableError("no answer during the whole turn");
  const facts = await resolveFacts(options, { ...originOf(turn), tool: TOOL });
  const onUnsaved = (error: unknown) => tell(turn, error);
  return session.writeMemory(
    { ...what, ...facts, waitSeconds: options.waitSeconds, onUnsaved },
    store,
  );
}

/** Even a verdict becomes a warning without a handler, since no caller may ever see it. */
async function tell(turn: Turn, error: unknown): Promise<undefined> {
  const warn = () => process.emitWarning(`A write to memory failed. ${error}`);
  const { onError = warn } = turn.options;
  await report({ onError }, error, { ...originOf(turn), tool: TOOL });
}

/** A file is shown as its hash. So is a tool's error, whose message may quote a secret. */
function asJson(messages: unknown, withErrorMessages: boolean): string {
  return JSON.stringify(messages, function (this: object, key, value) {
    const isFile = "mimeType" in this || "contentType" in this;
    const isInline = key === "data" || (key === "url" && String(value).startsWith("data:"));
    const isError = key === "errorText" && "toolCallId" in this;
    const isHashed = (isFile && isInline) || (isError && !withErrorMessages);
    return isHashed && typeof value === "string" ? `sha256:${sha256(value)}` : value;
  });
}
