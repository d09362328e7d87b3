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
  /** Hears that the call needs a review, before any wait. */
  onHeld?: (action: Action) => void;
}

export type Outcome =
  { status: "returned"; result: unknown } | { status: "failed"; result: unknown; effect?: "none" };

/** The right to run a tool once. The claim token lives only inside `settle`. */
export interface Permit {
  actionId: string;
  /** Throws `EvidenceNotSavedError` unless the server acknowledged the outcome. */
  settle(outcome: Outcome): Promise<void>;
}

/** How long a duplicate call waits for the attempt that holds the claim. */
const DUPLICATE_WAIT_SECONDS = 30;
const POLL_SECONDS = 30;
const POLL_PAUSE_MS = 250;

/** Wins the call's claim, or finds the result of the attempt that did. Throws on anything else. */
export async function claim(
  client: Wardkey,
  call: Declaration,
  { declared, waitSeconds = 0, signal, onHeld }: ClaimOptions,
): Promise<Permit | { recorded: unknown }> {
  signal?.throwIfAborted();
  const token = randomUUID();
  // The signal does not reach these requests: a grant that nobody reads would need reconciling.
  const claimById = (id: string) => client.claim(id, call, token).catch(denyMismatch);
  let action = await (declared ? claimById(declared) : client.propose(call, token));

  if (!action.granted && action.state === "pending") {
    onHeld?.(action);
    action = await waitOut(client, action, waitSeconds, signal);
    if (action.state === "allowed") action = await claimById(action.id);
  }
  if (action.granted && action.state === "claimed") {
    const won = action;
    return { actionId: won.id, settle: (outcome) => settle(client, won, outcome, token) };
  }
  if (action.state === "claimed") {
    action = await waitOut(client, action, DUPLICATE_WAIT_SECONDS, signal);
  }
  if (action.state === "returned" && action.result !== undefined)
    return { recorded: action.result };
  throw refusal(action);
}

/** The hex SHA-256 of a result's JSON, or of its printed form where it has no exact JSON. */
export function hashResult(result: unknown): string {
  try {
    return sha256(JSON.stringify(exactCopy(result ?? null, "result")));
  } catch {
    return sha256(inspect(result, { depth: 64, maxArrayLength: null, maxStringLength: null }));
  }
}

/** Waits for the action to leave its state, through restarts of the server. */
async function waitOut(
  client: Wardkey,
  action: Action,
  seconds: number,
  signal: AbortSignal | undefined,
): Promise<Action> {
  const deadline = performance.now() + seconds * 1000;
  const secondsLeft = () => Math.ceil((deadline - performance.now()) / 1000);
  for (let left = secondsLeft(); left > 0; left = secondsLeft()) {
    try {
      const now = await client.get(action.id, {
        waitSeconds: Math.min(left, POLL_SECONDS),
        signal,
      });
      if (now.state !== action.state) return now;
    } catch (error) {
      if (!(error instanceof UnavailableError) || secondsLeft() <= 0) throw error;
    }
    await sleep(POLL_PAUSE_MS, undefined, { signal });
  }
  return action;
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

function denyMismatch(error: unknown): never {
  if (error instanceof WardkeyError && error.code === "call_mismatch") {
    throw new DeniedError("it is not the call that the host declared");
  }
  throw error;
}

function refusal(action: Action): WardkeyError {
  const refuse = (code: string, rest: string) =>
    new WardkeyError(code, `Action ${action.id} ${rest}`, action);
  switch (action.state) {
    case "denied":
      return new DeniedError(action.verdict.reason ?? "none is on record", action);
    case "pending":
      return new ApprovalPendingError(action);
    case "rejected":
      return new RejectedError(action);
    case "expired":
      return refuse("expired", "expired before it ran. Make a new call if it is still wanted.");
    case "cancelled":
      return refuse("cancelled", "was cancelled before it ran. Do not repeat it.");
    case "claimed":
      return refuse("in_progress", "is being run by another attempt. Ask again for its result.");
    case "returned":
      return refuse("already_ran", "already ran, and its result is not kept. Do not repeat it.");
    case "failed":
    case "unknown":
      return action.effect === "none"
        ? refuse("failed", "failed and changed nothing. Make a new call if it is still wanted.")
        : refuse("effect_unknown", "was tried, to unknown effect. A person must reconcile it.");
    case "reconciled":
      return refuse("reconciled", `was tried and reconciled (effect: ${action.effect}).`);
    default:
      return refuse("not_granted", `is ${action.state} and was not granted. Update this adapter.`);
  }
}
