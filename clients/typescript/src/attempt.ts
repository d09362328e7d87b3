// One attempt at a call: have it judged, run it on a grant, and record how it ended.
import { AsyncLocalStorage } from "node:async_hooks";
import type { Action } from "./answers.js";
import { Claim } from "./claim.js";
import {
  ApprovalPendingError,
  DeniedError,
  type EvidenceNotSavedError,
  RejectedError,
  WardkeyError,
} from "./errors.js";
import { exactCopy, isPlainObject, type JsonObject } from "./json.js";
import type { Session } from "./session.js";

export interface CallOptions {
  /** What the rules read as `authority`. */
  authority?: JsonObject;
  /** What the rules read as `context`. */
  context?: JsonObject;
  /** The id of a declared action. It alone can be claimed, and any other call is denied. */
  action?: string;
  /** How long to wait in place for a review, up to a day. Default: 300 for `guard`, and 0 for `attempt`. */
  waitSeconds?: number;
  signal?: AbortSignal;
  /** Hears that the call needs a review, before any wait. */
  onPending?: (action: Action) => void | Promise<void>;
  /** Gives the tool's `description` and `inputSchema`, which are sent if the policy lacks the tool. */
  definition?: () => unknown;
  /** Hears that the tool threw and that this was not recorded. Default: a process warning. */
  onUnsaved?: (error: EvidenceNotSavedError) => void | Promise<void>;
}

export interface Call<A extends object = JsonObject> extends CallOptions {
  tool: string;
  arguments: A;
  /** The same id with the same arguments finds the same action, in any process. */
  callId?: string;
  /** The id of an action that the end user has approved. It counts only if it is this call's. */
  approved?: string;
}

/**
 * A recorded result is the JSON of an earlier attempt's. A `message` is written for the model, and an
 * `error` says the same with a type, for the host.
 */
export type Outcome<T> =
  | { status: "returned"; action: Action; result: T; isRecorded: false }
  | { status: "returned"; action: Action; result: unknown; isRecorded: true }
  | { status: "held"; action: Action; message: string; error: ApprovalPendingError }
  | { status: "refused"; action: Action | undefined; message: string; error: WardkeyError };

export const MAX_WAIT_SECONDS = 86_400;

/** How long a duplicate call waits for the attempt that holds the claim. */
const DUPLICATE_WAIT_SECONDS = 30;

const running = new AsyncLocalStorage<{ actionId: string; errorsWithoutEffect: Set<unknown> }>();

/** Inside a guarded tool, the id of its action: an idempotency key, and where a receipt goes. */
export function currentActionId(): string | undefined {
  return running.getStore()?.actionId;
}

/**
 * `throw noEffect(error)` says that the running tool failed and changed nothing, so the same call may
 * be made again. It returns the error as it is, and does nothing else outside a guarded tool.
 */
export function noEffect<T>(error: T): T {
  running.getStore()?.errorsWithoutEffect.add(error);
  return error;
}

export async function attempt<A extends object, T>(
  session: Session,
  call: Call<A>,
  run: (args: A) => T,
): Promise<Outcome<Awaited<T>>> {
  const { tool, callId, waitSeconds = 0, signal } = call;
  // Copied before the first await, so that no later change reaches the server or the tool.
  const { args, authority, context } = {
    args: exactCopy(call.arguments, "arguments"),
    ...exactCopy({ authority: call.authority, context: call.context }, "call"),
  };
  if (!isPlainObject(args)) {
    throw new WardkeyError("not_json", "A guarded tool takes an object. Wrap its input in one.");
  }
  if (!(waitSeconds >= 0 && waitSeconds <= MAX_WAIT_SECONDS)) {
    throw new WardkeyError("misconfigured", `waitSeconds must be from 0 to ${MAX_WAIT_SECONDS}.`);
  }
  signal?.throwIfAborted();
  await session.flush();
  signal?.throwIfAborted();

  const declaration = { ...session.ids, tool, callId, arguments: args, authority, context };
  const claim = new Claim(session.client, declaration);
  let action: Action;
  try {
    action = await (call.action === undefined ? claim.propose() : claim.ask(call.action));
  } catch (error) {
    if (!(error instanceof WardkeyError && error.code === "call_mismatch")) throw error;
    const message = "Wardkey: this is not the call that the host declared. Do not repeat it.";
    return { status: "refused", action: undefined, message, error: new DeniedError(message) };
  }
  if (action.verdict.cause === "undeclared_tool" && call.definition) {
    void session.client.defineOnce(tool, call.definition);
  }
  if (action.id === call.approved && action.ask === "end_user") {
    await session.answer(action, { decision: "approve" });
    action = await claim.ask(action.id);
  }
  while (action.next === "wait") {
    const { state } = action;
    if (state === "pending") await call.onPending?.(action);
    action = await claim.wait(
      action,
      state === "pending" ? waitSeconds : DUPLICATE_WAIT_SECONDS,
      signal,
    );
    if (action.state === state) break;
  }
  if (!action.granted || action.state !== "claimed") return withoutGrant(action);

  const scope = { actionId: action.id, errorsWithoutEffect: new Set<unknown>() };
  let result: Awaited<T>;
  try {
    result = await running.run(scope, () => {
      if (signal?.aborted) throw noEffect(signal.reason);
      return run(args);
    });
  } catch (error) {
    const effect = scope.errorsWithoutEffect.has(error) ? "none" : undefined;
    const described = { error: describe(error, session.client.recordErrorMessages) };
    // The tool's own exception is not replaced by a failure to record it.
    await claim
      .settle(action, { status: "failed", result: described, effect })
      .catch(call.onUnsaved ?? ((unsaved) => process.emitWarning(unsaved)));
    throw error;
  }
  return {
    status: "returned",
    isRecorded: false,
    action: await claim.settle(action, { status: "returned", result }),
    result,
  };
}

function describe(error: unknown, withMessage: boolean): string {
  if (!(error instanceof Error))
    return withMessage && typeof error === "string" ? error : typeof error;
  // A subclass that sets no name of its own inherits "Error".
  const type = error.name === "Error" ? error.constructor.name : error.name;
  return (withMessage ? `${type}: ${error.message}` : type).toWellFormed();
}

function withoutGrant(action: Action): Outcome<never> {
  if (action.next === "use_result" && action.result !== undefined) {
    return { status: "returned", isRecorded: true, action, result: action.result };
  }
  const message =
    action.message ??
    `Wardkey: action ${action.id} was not granted. Use a server and a client of one version.`;
  if (action.state === "pending") {
    return { status: "held", action, message, error: new ApprovalPendingError(message, action) };
  }
  return { status: "refused", action, message, error: refusal(message, action) };
}

function refusal(message: string, action: Action): WardkeyError {
  switch (action.state) {
    case "denied":
      return new DeniedError(message, action);
    case "rejected":
      return new RejectedError(message, action);
    case "expired":
    case "cancelled":
    case "reconciled":
      return new WardkeyError(action.state, message, action);
    case "claimed":
      return new WardkeyError("in_progress", message, action);
    case "returned":
      return new WardkeyError("already_ran", message, action);
    case "failed":
    case "unknown":
      return new WardkeyError(
        action.effect === "none" ? "failed" : "effect_unknown",
        message,
        action,
      );
    default:
      return new WardkeyError("not_granted", message, action);
  }
}
