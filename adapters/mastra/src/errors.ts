// The adapter's own errors, and how any error reaches the host.
import { MastraError } from "@mastra/core/error";
import { WardkeyError } from "wardkey-client";
import type { GuardOptions, Origin } from "./options.js";

const VERDICTS = ["denied", "pending", "rejected"];

/** Never throws. With no handler, a fault of the gate itself or a spent budget becomes a warning. */
export async function report(
  { onError }: Pick<GuardOptions, "onError">,
  error: unknown,
  origin: Origin,
): Promise<void> {
  if (onError) {
    try {
      return await onError(error, origin);
    } catch (fault) {
      process.emitWarning(`Wardkey's onError handler threw ${fault}`);
    }
  }
  if (!(error instanceof WardkeyError)) return;
  if (!VERDICTS.includes(error.code) || error.action?.verdict.cause === "over_budget")
    process.emitWarning(error);
}

/** Mastra wraps whatever an agent's tool throws. */
export function unwrap(error: unknown): unknown {
  const isWrapper = error instanceof MastraError && error.id === "TOOL_EXECUTION_FAILED";
  return isWrapper ? error.cause : error;
}

export function misconfigured(message: string): WardkeyError {
  return new WardkeyError("misconfigured", message);
}

export function bypass(what: string): WardkeyError {
  return new WardkeyError(
    "unsupported",
    `${what} would bypass the agent's guard. Use generate() or stream(), or guardTool on each tool.`,
  );
}

/** Refuses the one feature that needs a part of Mastra which is not public. */
export function missingInternal(feature: string, internal: string, instead: string): WardkeyError {
  return new WardkeyError(
    "unsupported",
    `${feature} needs ${internal}, which this version of Mastra lacks. Upgrade wardkey-mastra, or ${instead}.`,
  );
}
