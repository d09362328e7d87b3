// A write to memory, as an action of the built-in tool.
import { randomUUID } from "node:crypto";
import type { MastraDBMessage } from "@mastra/core/agent";
import { claim, type Outcome, type Permit } from "./claim.js";
import { sha256 } from "./json.js";
import { screen, screenMessages } from "./screening.js";
import { idsOf, originOf, report, resolveOption, type Turn } from "./turn.js";

interface Write {
  stores: string[];
  kind: "messages" | "working_memory";
  content: string;
}

const TOOL = "memory:write";

/** In code points. JSON spends up to six bytes on one, and a request has 4 MiB. */
const PIECE = /[\s\S]{1,524288}/gu;

export function threadStore(id: string): string {
  return `thread:${id}`;
}

/** Messages that may not be stored are reported and left out. The reply still reaches its user. */
export async function writeMessages<T>(
  turn: Turn,
  messages: MastraDBMessage[],
  store: (judged: MastraDBMessage[]) => Promise<T>,
): Promise<T | undefined> {
  const prepare = async () => {
    const judged = await screenMessages(turn, messages);
    const stores = [...new Set(judged.flatMap(({ threadId }) => threadId ?? []))].map(threadStore);
    const shown = judged.map(({ id, role, content }) => ({ id, role, content }));
    const content = JSON.stringify(shown, withoutFiles);
    return { judged, permits: await admit(turn, { stores, kind: "messages", content }) };
  };
  const admitted = await prepare().catch((error) => tell(turn, error));
  return admitted && commit(turn, admitted.permits, () => store(admitted.judged));
}

/** A refusal is reported and thrown, so that the model hears of it. */
export async function writeWorkingMemory<T>(
  turn: Turn,
  name: string,
  workingMemory: unknown,
  store: (judged: unknown) => Promise<T>,
): Promise<T> {
  const prepare = async () => {
    const judged = await screen(turn, workingMemory);
    const content = typeof judged === "string" ? judged : JSON.stringify(judged);
    const permits = await admit(turn, { stores: [name], kind: "working_memory", content });
    return { judged, permits };
  };
  const { judged, permits } = await prepare().catch(async (error) => {
    await tell(turn, error);
    throw error;
  });
  return commit(turn, permits, () => store(judged));
}

/** A long write is several actions, and needs them all. */
async function admit(turn: Turn, write: Write): Promise<Permit[]> {
  const { client, options, briefing } = turn;
  const origin = { ...originOf(turn), tool: TOOL };
  const call = {
    ...idsOf(turn),
    tool: TOOL,
    authority: await resolveOption("authority", options.authority, origin),
    context: await resolveOption("context", options.context, origin),
  };
  await briefing.beforeCall();
  const permits: Permit[] = [];
  try {
    // The server takes two equal writes that overlap in time for one, and grants the first.
    for (const content of new Set(write.content.toWellFormed().match(PIECE) ?? [""])) {
      const piece = { ...call, callId: randomUUID(), arguments: { ...write, content } };
      const answer = await claim(client, piece, { waitSeconds: options.waitSeconds });
      if ("settle" in answer) permits.push(answer);
    }
    return permits;
  } catch (error) {
    const result = { error: "Another part of the write was refused." };
    await settle(turn, permits, { status: "failed", result, effect: "none" });
    throw error;
  }
}

async function commit<T>(turn: Turn, permits: Permit[], store: () => Promise<T>): Promise<T> {
  let stored: T;
  try {
    stored = await store();
  } catch (error) {
    await settle(turn, permits, { status: "failed", result: { error: String(error) } });
    throw error;
  }
  await settle(turn, permits, { status: "returned", result: null });
  return stored;
}

async function settle(turn: Turn, permits: Permit[], outcome: Outcome): Promise<void> {
  for (const permit of permits) await permit.settle(outcome).catch((error) => tell(turn, error));
}

/** Even a verdict becomes a warning without a handler, since no caller may ever see it. */
async function tell(turn: Turn, error: unknown): Promise<undefined> {
  const warn = () => process.emitWarning(`A write to memory failed. ${error}`);
  const { onError = warn } = turn.options;
  await report({ onError }, error, { ...originOf(turn), tool: TOOL });
}

/** A file is shown as its hash. */
function withoutFiles(this: object, key: string, value: unknown): unknown {
  const isFile = "mimeType" in this || "contentType" in this;
  const isInline = key === "data" || (key === "url" && String(value).startsWith("data:"));
  return isFile && isInline && typeof value === "string" ? `sha256:${sha256(value)}` : value;
}
