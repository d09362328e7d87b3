// What the server answers. Each check covers the fields that this package acts on.
import { isPlainObject, type JsonObject } from "./json.js";

/** An action as the server describes it. Fields that a newer server adds pass through. */
export interface Action extends JsonObject {
  id: string;
  tool: string;
  state: string;
  digest: string;
  granted: boolean;
  next?: string | null;
  /** What to tell the model if the tool does not run. */
  message?: string | null;
  verdict: JsonObject & {
    decision: string;
    reason?: string | null;
    rules?: string[] | null;
    cause?: string | null;
    labels?: string[] | null;
    waived?: string[] | null;
  };
  review?:
    | (JsonObject & {
        decision: string;
        reviewer?: string | null;
        vouched_by?: string | null;
        asked_by?: string | null;
        remember?: string | { seconds: number } | null;
        /** The reviewer's private note. Never show it to a model. */
        reason?: string | null;
        message?: string | null;
      })
    | null;
  evidence: { present: string[]; missing: string[] };
  result?: unknown;
  result_hash?: string | null;
  effect?: string | null;
  expires_at?: string | null;
  review_url?: string | null;
  /** While the action is pending: `reviewer` or `end_user`. */
  ask?: string | null;
  /** While the action waits for the end user: one plain sentence that is fit to show them. */
  question?: string | null;
  can_remember?: boolean | null;
  waiting?: boolean | null;
  // Only `get` gives the fields below.
  arguments?: JsonObject | null;
  session?: string | null;
  run?: string | null;
  call_id?: string | null;
  end_user?: string | null;
  context?: JsonObject | null;
  earlier?: { id: string; state: string; created_at: string; result?: unknown } | null;
}

/** The server's own check of an action's evidence. */
export interface Verification {
  valid: boolean;
  action?: string | null;
  state?: string | null;
  story: string[];
  proved: string[];
  asserted: string[];
  unchecked: string[];
  failures: string[];
}

/** What a session has read. */
export type Label = "untrusted" | "private";

/** A session's latest held calls that have not run. */
export interface Held {
  actions: Action[];
  /** Tells a model where each of the calls stands. It is null if there are none. */
  message: string | null;
}

export function isAction(value: unknown): value is Action {
  return (
    hasStrings(value, "id", "tool", "state", "digest") &&
    typeof value.granted === "boolean" &&
    hasStrings(value.verdict, "decision")
  );
}

export function isVerification(value: unknown): value is Verification {
  return isPlainObject(value) && typeof value.valid === "boolean" && Array.isArray(value.failures);
}

export function hasLabels(value: unknown): value is { labels: Label[] } {
  return isPlainObject(value) && Array.isArray(value.labels);
}

export function isHeld(value: unknown): value is Held {
  return isPlainObject(value) && Array.isArray(value.actions);
}

export function isProblem(value: unknown): value is { code: string; detail: string } {
  return hasStrings(value, "code", "detail");
}

export function hasStrings(value: unknown, ...fields: string[]): value is JsonObject {
  return isPlainObject(value) && fields.every((field) => typeof value[field] === "string");
}
