import { AsyncLocalStorage } from "node:async_hooks";
import type { AgentExecutionOptionsBase } from "@mastra/core/agent";
import type { MastraMemory } from "@mastra/core/memory";
import { userWords } from "./conversation.js";
import { type Turn, turns } from "./turn.js";

export type RunOptions = Pick<AgentExecutionOptionsBase<unknown>, "backgroundTaskPolicy">;

/** One call of `generate`, `stream` or a resume, while Mastra prepares it. */
export interface Run {
  agent: object;
  /** The messages that it was given. A resume has none. */
  messages: unknown;
  /** The user's, before a processor could add to them. */
  words: string[];
  /** The turn of the tool that started it. */
  outer: Turn | undefined;
  /** The turn of the run whose processor or callback started it. */
  starter: Turn | undefined;
  /** Another run's tool, processor or callback started it, so a model may have written its prompt. */
  isNested: boolean;
  /** The other threads that its memory has read. */
  threads: Set<string>;
  /** Mastra tells one memory from another by identity. */
  memories: Map<MastraMemory, MastraMemory>;
  /** Set when its loop starts. */
  turn?: Turn;
}

const runs = new AsyncLocalStorage<Run>();

export function startRun<T>(
  agent: object,
  messages: unknown,
  options: RunOptions | undefined,
  enter: () => T,
): T {
  const [enclosing, outer] = [runs.getStore(), turns.getStore()];
  // The one trace that Mastra's delegation leaves, also where the supervisor has no guard.
  const isDelegated = options?.backgroundTaskPolicy?.allowDelegationDispatch === false;
  // One entry point may only call another, with the same messages.
  const isForwarded =
    enclosing?.agent === agent && enclosing.messages === messages && !enclosing.turn;
  const isNested = Boolean(outer || isDelegated || (isForwarded ? enclosing.isNested : enclosing));
  const starter = enclosing?.turn ?? enclosing?.starter;
  const words = isNested ? [] : userWords(messages);
  const run = { agent, messages, words, outer, starter, isNested };
  return runs.run({ ...run, threads: new Set(), memories: new Map() }, enter);
}

/** The agent's run, unless the caller is one of that run's tools. */
export function currentRun(agent: object): Run | undefined {
  const run = runs.getStore();
  return run?.agent === agent && run.outer === turns.getStore() ? run : undefined;
}
