import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import type { Action } from "./answers.js";
import type { Declaration, Wardkey } from "./client.js";
import {
  ApprovalPendingError,
  DeniedError,
  EvidenceNotSavedError,
  RejectedError,
  UnavailableError,
  WardkeyError,
} from "./errors.js";
import { exactCopy, sha256 } from "./json.js";

export interface ClaimOptions {
  /** Claim this action and no other. */
  declared?: string;
  waitSeconds?: number;
  signal?: AbortSignal;
  /** The id of an action that the end user has approved. It counts only if it is this call's. */
  approved?: string;
  /** Hears that the policy does not know the tool. */
  onUndeclared?: () => void;
  /** Hears that the call needs a review, before any wait. */
  onHeld?: (action: Action) => void | Promise<void>;
}

export type Outcome =
  { status: "returned"; result: unknown } | { status: "failed"; result: unknown; effect?: "none" };

/** The right to run a tool once. The claim token lives only inside `settle`. */
export interface Permit {
  actionId: string;
  /** Throws `EvidenceNotSavedError` unless the server acknowledged the outcome. */
  settle(outcome: Outcome): Promise<void>;
}

interface Attempt {
  client: Wardkey;
  call: Declaration;
  token: string;
  signal: AbortSignal | undefined;
}

/** How long a duplicate call waits for the attempt that holds the claim. */
const DUPLICATE_WAIT_SECONDS = 30;
const MAX_REQUEST_WAIT_SECONDS = 30;
const MIN_REQUEST_INTERVAL_MS = 250;
const RELEASE_TIMEOUT_MS = 1000;

/** Wins the call's claim, or finds the result of the attempt that did. Throws on anything else. */
export async function claim(
  client: Wardkey,
  call: Declaration,
  { declared, approved, waitSeconds = 0, signal, onUndeclared, onHeld }: ClaimOptions,
): Promise<Permit | { recorded: unknown }> {
  signal?.throwIfAborted();
  const token = randomUUID();
  // The signal does not reach this request: a grant that nobody reads would need reconciling.
  let action = await (declared
    ? client.claim(declared, call, token).catch(denyMismatch)
    : client.propose(call, token));
  if (action.verdict.cause === "undeclared_tool") onUndeclared?.();
  if (action.id === approved && action.ask === "end_user") {
    await client.answer(action, { decision: "approve", endUser: call.endUser }).catch(ignoreLate);
    action = await client.claim(action.id, call, token);
  }

  while (action.next === "wait") {
    const { state } = action;
    if (state === "pending") await onHeld?.(action);
    const seconds = state === "pending" ? waitSeconds : DUPLICATE_WAIT_SECONDS;
    action = await claimWithin(seconds, { client, call, token, signal }, action);
    if (action.state === state) break;
  }
  if (action.granted && action.state === "claimed") {
    const won = action;
    return { actionId: won.id, settle: (outcome) => settle(client, won, outcome, token) };
  }
  if (action.next === "use_result" && action.result !== undefined) {
    return { recorded: action.result };
  }
  throw refusal(action);
}

/** Ends a held action, so that not even a reviewer's approval lets it run. */
export async function decline(
  client: Wardkey,
  { session, endUser }: Pick<Declaration, "session" | "endUser">,
  id: string,
  answer: { reason?: string } | undefined,
): Promise<never> {
  let action = await client.get(id);
  if (action.session === session) {
    if (answer && action.ask === "end_user") {
      const rejection = { decision: "reject", reason: answer.reason, endUser } as const;
      // If the server does not take the answer, the action is cancelled instead.
      action = await client.answer(action, rejection).catch(() => action);
    }
    if (action.state === "pending" || action.state === "allowed") {
      action = await client.cancel(id, "The call was declined in the application.");
    }
  }
  throw new RejectedError("Wardkey: the user declined the call. Do not repeat it.", action);
}

/** The hex SHA-256 of a result's JSON, or of its printed form where it has no exact JSON. */
export function hashResult(result: unknown): string {
  try {
    return sha256(JSON.stringify(exactCopy(result ?? null, "result")));
  } catch {
    return sha256(inspect(result, { depth: 64, maxArrayLength: null, maxStringLength: null }));
  }
}

/** Asks, through restarts of the server, until the action leaves its state or the time is up. */
async function claimWithin(
  seconds: number,
  { client, call, token, signal }: Attempt,
  action: Action,
): Promise<Action> {
  const deadline = performance.now() + seconds * 1000;
  const secondsLeft = () => Math.ceil((deadline - performance.now()) / 1000);
  try {
    for (let left = secondsLeft(); left > 0; left = secondsLeft()) {
      const earliestNext = performance.now() + MIN_REQUEST_INTERVAL_MS;
      try {
        const waitSeconds = Math.min(left, MAX_REQUEST_WAIT_SECONDS);
        const answer = await client.claim(action.id, call, token, { waitSeconds, signal });
        if (answer.next !== "wait" || answer.state !== action.state) return answer;
      } catch (error) {
        if (!(error instanceof UnavailableError) || secondsLeft() <= 0) throw error;
      }
      await sleep(Math.max(0, earliestNext - performance.now()), undefined, { signal });
    }
    return action;
  } catch (error) {
    // The server may have granted the claim just as this attempt hung up. If not, it refuses this.
    const report = { status: "failed", effect: "none" };
    await client
      .settle(action.id, report, token, AbortSignal.timeout(RELEASE_TIMEOUT_MS))
      .catch(() => {});
    throw error;
  }
}

async function settle(client: Wardkey, action: Action, outcome: Outcome, token: string) {
  const { result = null, ...rest } = outcome;
  try {
    await client.settle(action.id, { ...rest, result }, token).catch((error) => {
      if (error instanceof UnavailableError) throw error;
      // The result itself was refused, for its size or its shape. Its hash still settles.
      return client.settle(action.id, { ...rest, result_hash: hashResult(result) }, token);
    });
  } catch (error) {
    throw new EvidenceNotSavedError(action, hashResult(result), error);
  }
}

/** Somebody else has decided meanwhile, and the claim will say how. */
function ignoreLate(error: unknown): void {
  if (!(error instanceof WardkeyError && error.code === "wrong_state")) throw error;
}

function denyMismatch(error: unknown): never {
  if (error instanceof WardkeyError && error.code === "call_mismatch") {
    throw new DeniedError(
      "Wardkey: this is not the call that the host declared. Do not repeat it.",
    );
  }
  throw error;
}

/** The server writes the message, which Mastra shows to the model. The type is for the host. */
function refusal(action: Action): WardkeyError {
  const message =
    action.message ??
    `Wardkey: action ${action.id} was not granted. Use a server and an adapter of one version.`;
  switch (action.state) {
    case "denied":
      return new DeniedError(message, action);
    case "pending":
      return new ApprovalPendingError(message, action);
    case "rejected":
      return new RejectedError(message, action);
    default:
      return new WardkeyError(refusalCode(action), message, action);
  }
}

function refusalCode({ state, effect }: Action): string {
  switch (state) {
    case "expired":
    case "cancelled":
    case "reconciled":
      return state;
    case "claimed":
      return "in_progress";
    case "returned":
      return "already_ran";
    case "failed":
    case "unknown":
      return effect === "none" ? "failed" : "effect_unknown";
    default:
      return "not_granted";
  }
}
