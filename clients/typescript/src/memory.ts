// A write to an agent's memory, as actions of the built-in tool.
import { type CallOptions, noEffect } from "./attempt.js";
import { EvidenceNotSavedError } from "./errors.js";
import type { Session } from "./session.js";

export interface MemoryWrite
  extends Pick<CallOptions, "authority" | "context" | "waitSeconds" | "onUnsaved"> {
  /** The parts of memory that get the session's labels, such as `thread:42`. */
  stores: string[];
  kind: string;
  content: string;
}

/** In code points. JSON spends up to six bytes on one, and a request has 4 MiB. */
const PIECE = /[\s\S]{1,524288}/gu;

export async function writeMemory<T>(
  session: Session,
  { stores, kind, content, ...options }: MemoryWrite,
  store: () => Promise<T>,
): Promise<T> {
  // The server takes two equal writes that overlap in time for one, and grants the first.
  const pieces = [...new Set(content.toWellFormed().match(PIECE) ?? [""])];
  let hasBegun = false;
  let stored: T | undefined;

  /** Each piece keeps its grant while the later ones are judged, so all are stored or none is. */
  async function storeIfGranted(index: number): Promise<void> {
    if (index === pieces.length) {
      hasBegun = true;
      stored = await store();
      return;
    }
    const call = {
      ...options,
      tool: "memory:write",
      arguments: { stores, kind, content: pieces[index] },
    };
    try {
      const outcome = await session.attempt(call, () => storeIfGranted(index + 1));
      if ("error" in outcome) throw outcome.error;
      if (outcome.isRecorded) await storeIfGranted(index + 1);
    } catch (error) {
      if (error instanceof EvidenceNotSavedError && options.onUnsaved)
        return options.onUnsaved(error);
      throw hasBegun || index === 0 ? error : noEffect(error);
    }
  }
  await storeIfGranted(0);
  return stored as T;
}
