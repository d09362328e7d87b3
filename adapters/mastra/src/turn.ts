import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import { RequestContext } from "@mastra/core/request-context";
import { type Call, type Session, Wardkey } from "wardkey-client";
import { type GuardOptions, type ModelOptions, type Origin, overlay, required } from "./options.js";
import type { HostAnswer } from "./tools/hold.js";

/** One turn of a conversation, shared with every sub-agent and tool that works for it. */
export interface Turn {
  session: Session;
  options: GuardOptions & ModelOptions;
  requestContext: RequestContext;
  /** Set if the host resumed the run with an approval or a decline of a held call. */
  answer?: HostAnswer;
  /** Set while a granted tool runs. */
  running?: {
    /** Its name in the policy. */
    tool: string;
    /** Hands the grant to an inner guard, once, if that guard is asking about the very same call. */
    passOn(call: Call): boolean;
    /** Throws unless these are the arguments that were judged. */
    confirm(input: unknown): void;
  };
}

/** What Mastra knows of the present run. Its ids survive a resume in a new process. */
export interface RunInfo {
  threadId?: string;
  resourceId?: string;
  runId?: string;
  requestContext?: RequestContext;
  /** An agent whose prompt a model may have written. */
  isNested?: boolean;
  /** An agent outside any `Mastra` instance can suspend, but never be resumed. */
  hasNoStorage?: boolean;
}

/** Not a request context: a client of a Mastra server can write to that. */
export const turns = new AsyncLocalStorage<Turn>();

/** Continues the enclosing turn, if there is one, with `own` laid over its options. */
export function joinTurn(outer: Turn | undefined, own: GuardOptions, run: RunInfo): Turn {
  const options = overlay(outer?.options, own);
  if (run.hasNoStorage) options.waitSeconds ??= 0;
  const { threadId, runId, requestContext = outer?.requestContext ?? new RequestContext() } = run;
  const choose = (name: "session" | "endUser", option = own[name]) =>
    typeof option === "function" ? required(name, option({ requestContext })) : option;

  const id = outer?.session.id ?? choose("session") ?? threadId ?? runId ?? randomUUID();
  const resource = !outer && id === threadId ? run.resourceId || undefined : undefined;
  const endUser = choose("endUser") ?? resource;
  const base = outer?.session ?? (own.client ?? new Wardkey()).session(id, { run: runId, endUser });
  const session = base.join({ client: own.client, endUser, isSubAgent: run.isNested });
  return { ...outer, session, options, requestContext };
}

export function originOf({ session, requestContext }: Turn): Origin {
  return { session: session.id, run: session.run, requestContext };
}
