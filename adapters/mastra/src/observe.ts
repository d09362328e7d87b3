import { randomUUID } from "node:crypto";
import { RequestContext } from "@mastra/core/request-context";
import type { ToolHooks } from "@mastra/core/tools";
import { type Action, hashResult, type JsonObject, Wardkey } from "wardkey-client";
import { report } from "./errors.js";
import type { GuardOptions } from "./options.js";

export interface ObserveOptions extends Pick<GuardOptions, "client" | "onError"> {
  /** Gets each record, whose id leads to its evidence. */
  onAction?: (action: Action) => void | Promise<void>;
}

const REASON = "Observed only: the tool had already run, without a claim.";

/**
 * Agent hooks that record each tool call after it ran. They stop nothing and authorize nothing.
 * The record names the tool `observed:NAME`. Under its own name, a denial would be signed proof
 * that a call which ran was stopped, and a record that failed to be cancelled could be claimed.
 */
export function observeHooks(options: ObserveOptions = {}): ToolHooks {
  const { client = new Wardkey(), onAction } = options;
  return {
    async afterToolCall({ toolName, input, output, error, context }) {
      const { toolCallId, requestContext = new RequestContext() } = context as {
        toolCallId?: string;
        requestContext?: RequestContext;
      };
      // A session of its own, so that each call has its own record.
      const ids = { session: `observed:${randomUUID()}`, tool: toolName, callId: toolCallId };
      const observed =
        error === undefined
          ? { status: "returned", result_hash: hashResult(output) }
          : { status: "failed" };
      try {
        const action = await client.declare({
          ...ids,
          tool: `observed:${toolName}`,
          arguments: input as JsonObject,
          context: { observed },
        });
        const record = action.state === "denied" ? action : await client.cancel(action.id, REASON);
        await onAction?.(record);
      } catch (fault) {
        await report(options, fault, { ...ids, requestContext });
      }
    },
  };
}
