import type { Action } from "./answers.js";

/** The base of every error that this package raises. `code` is stable; the message is not. */
export class WardkeyError extends Error {
  override name = "WardkeyError";
  readonly code: string;
  /** The action concerned, where there is one. */
  declare readonly action: Action | undefined;

  constructor(code: string, message: string, action?: Action) {
    super(message);
    this.code = code;
    // A framework may copy an error's enumerable fields into streams and saved history.
    Object.defineProperty(this, "action", { value: action, enumerable: false });
  }
}

/** The policy forbids the call, or it is not the one that the host declared. Nothing ran. */
export class DeniedError extends WardkeyError {
  override name = "DeniedError";

  constructor(message: string, action?: Action) {
    super("denied", message, action);
  }
}

/** The call awaits a reviewer or the end user. Nothing ran. */
export class ApprovalPendingError extends WardkeyError {
  override name = "ApprovalPendingError";
  declare readonly action: Action;

  constructor(message: string, action: Action) {
    super("pending", message, action);
  }
}

/** A person refused the call. Nothing ran. A private note is in `action.review.reason`. */
export class RejectedError extends WardkeyError {
  override name = "RejectedError";
  declare readonly action: Action;

  constructor(message: string, action: Action) {
    super("rejected", message, action);
  }
}

/** The server gave no usable answer. Nothing ran. */
export class UnavailableError extends WardkeyError {
  override name = "UnavailableError";

  constructor(cause: string) {
    super("unavailable", `Wardkey is unavailable (${cause}). Check the server and WARDKEY_URL.`);
  }
}

/** The tool ran, but the server did not acknowledge its result. */
export class EvidenceNotSavedError extends WardkeyError {
  override name = "EvidenceNotSavedError";
  declare readonly action: Action;
  /** The hex SHA-256 of the result's JSON. */
  readonly resultHash: string;

  constructor(action: Action, resultHash: string, cause: unknown) {
    const message =
      `The tool ran, but its result (SHA-256 ${resultHash}) was not saved. ` +
      `Do not run it again: reconcile action ${action.id}.`;
    super("evidence_not_saved", message, action);
    this.resultHash = resultHash;
    Object.defineProperty(this, "cause", { value: cause, enumerable: false });
  }
}
