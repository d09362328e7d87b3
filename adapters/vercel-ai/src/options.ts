import type { JsonObject, Wardkey } from "wardkey-client";

export interface GuardOptions {
  /** The conversation's id. A sub-agent takes its caller's. */
  session?: string;
  /** Whom the agent acts for. A sub-agent takes its caller's. */
  endUser?: string;
  /** A client with an agent's key. Default: the caller's, or else `new Wardkey()`. */
  client?: Wardkey;
  /** What the rules read as `authority`. */
  authority?: JsonObject;
  /** What the rules read as `context`. */
  context?: JsonObject;
  /** The tools that run without a grant, such as a provider's. Their results still set labels. */
  unguarded?: string[];
  /** Hears of each fault, such as a server that is down. Default: a process warning. */
  onError?: (error: Error) => void;
}
