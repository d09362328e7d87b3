// Knows when an agent runs inside a tool, where a model has written its prompt.
import { AsyncLocalStorage } from "node:async_hooks";
import { registerTelemetry } from "ai";
import { type Session, WardkeyError } from "wardkey-client";
import type { Hold } from "./approvals.js";
import type { GuardOptions } from "./options.js";

/** A guarded tool call, as the sub-agents that it starts see it. */
export interface Delegation {
  session: Session;
  options: GuardOptions;
  /** The ids of the sub-agents' calls that a guard has seen. */
  seen: Set<string>;
  /** Set when a sub-agent pauses, so that its caller pauses too. */
  hold?: Hold;
}

export const runningTool = new AsyncLocalStorage<Delegation | "unguarded">();

// This is the SDK's only hook around the tools of a call that no guard was given. It records nothing.
registerTelemetry({
  async executeTool({ toolCallId, execute }) {
    const outer = runningTool.getStore();
    if (typeof outer !== "object") return runningTool.run("unguarded", execute);
    if (outer.seen.has(toolCallId)) return execute();
    const message = "A guarded tool started a sub-agent with no guard. Wrap that agent in guard().";
    const error = new WardkeyError("misconfigured", message);
    process.emitWarning(error);
    throw error;
  },
});
