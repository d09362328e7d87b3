import { AsyncLocalStorage } from "node:async_hooks";
import type { AgentExecutionOptionsBase } from "@mastra/core/agent";
import type { MastraMemory } from "@mastra/core/memory";
import { type Turn, turns } from "./turn.js";

/** One call of `generate`, `stream` or a resume, while Mastra prepares it. */
export interface Run {
  agent: object;
  /** The turn of the tool that started it. */
  outer: Turn | undefined;
  /** The turn of the run whose processor or callback started it. */
  starter: Turn | undefined;
  /** Another run's tool, processor or callback started it, so a model may have written its prompt. */
  isNested: boolean;
  /** The user's, before a processor could add to them. A resume has none. */
  words?: string[];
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
  options: Pick<AgentExecutionOptionsBase<unknown>, "backgroundTaskPolicy"> | undefined,
  enter: () => T,
): T {
  const [enclosing, outer] = [runs.getStore(), turns.getStore()];
  // The one trace that Mastra's delegation leaves, also where the supervisor has no guard.
  const isDelegated = options?.backgroundTaskPolicy?.allowDelegationDispatch === false;
  // An entry point that only calls another has read nothing yet.
  const isNested = Boolean(
    outer || isDelegated || enclosing?.isNested || enclosing?.words || enclosing?.turn,
  );
  const starter = enclosing?.turn ?? enclosing?.starter;
  const run: Run = { agent, outer, starter, isNested, threads: new Set(), memories: new Map() };
  return runs.run(run, enter);
}

/** The agent's run, unless the caller is one of that run's tools. */
export function currentRun(agent: object): Run | undefined {
  const run = runs.getStore();
  return run?.agent === agent && run.outer === turns.getStore() ? run : undefined;
}
