import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import type { MastraModelConfig } from "@mastra/core/llm";
import { RequestContext } from "@mastra/core/request-context";
import type { Action, WardkeyEvent } from "./answers.js";
import { Briefing, type Ids } from "./briefing.js";
import { Wardkey } from "./client.js";
import { ApprovalPendingError, DeniedError, RejectedError, WardkeyError } from "./errors.js";
import type { HostAnswer } from "./hold.js";
import type { JsonObject } from "./json.js";

export interface GuardOptions {
  /** A client with an agent key. Default: `new Wardkey()`. */
  client?: Wardkey;
  /** Wait this long in place for a reviewer, up to a day. Default: suspend the run. */
  waitSeconds?: number;
  /** The id of a declared action. It alone can be claimed; every other call is denied. */
  action?: PerCall<string>;
  /** What the rules read as `authority`. */
  authority?: PerCall<JsonObject>;
  /** What the rules read as `context`. */
  context?: PerCall<JsonObject>;
  /** Default: the memory thread's id, or else the run's. */
  session?: PerRequest;
  /** Whom the session belongs to. Default: the memory resource, if the session is its thread. */
  endUser?: PerRequest;
  /** A pipeline for all that memory stores, or `false` to leave memory unguarded. */
  memory?: { pipeline: string } | false;
  /** Globs over the names that the model sees. Tools from `mcpServer()` that match are left to it. */
  mcpGateway?: string[];
  /** Gets the action each time that a tool call is found held, before any wait. */
  onPending?: (action: Action, origin: Origin) => void | Promise<void>;
  /** Gets each error with its type, a tool's own included, before Mastra turns it into text. */
  onError?: (error: unknown, origin: Origin) => void | Promise<void>;
}

export interface ModelOptions
  extends Pick<GuardOptions, "client" | "session" | "endUser" | "memory" | "onError"> {
  /** Runs this pipeline on each call of a model that does not pass the gateway. */
  pipeline?: string;
  /** The models that the pipeline may choose, by name. Default: that name at the same provider. */
  models?: Record<string, MastraModelConfig>;
  /** Gets each event as it comes. A stream also has it as a `data-wardkey` chunk. */
  onEvent?: (event: WardkeyEvent, origin: Pick<Origin, "session" | "run">) => void | Promise<void>;
  /** Says whether a model that hides its address, as an AI SDK provider's does, is the gateway's. */
  isGateway?: (model: { provider: string; modelId: string }) => boolean;
}

/** Where a call or an error comes from. */
export interface Origin {
  /** Empty when the error came before a session could be chosen. */
  session: string;
  run?: string;
  /** Absent when a model's response could not be recorded. */
  tool?: string;
  callId?: string;
  requestContext: RequestContext;
}

type PerRequest = string | ((request: { requestContext: RequestContext }) => string | undefined);

export type PerCall<T> = T | ((origin: Origin) => T | Promise<T>);

/** One turn of a conversation, shared with every sub-agent and tool that works for it. */
export interface Turn {
  client: Wardkey;
  options: GuardOptions & ModelOptions;
  session: string;
  run: string | undefined;
  endUser: string | undefined;
  /** Set where a model may have written the prompt. Sub-agents share the run, so it is the same. */
  parentRun?: string;
  requestContext: RequestContext;
  briefing: Briefing;
  /** Set if the host resumed the run with an approval or a decline of a held call. */
  answer?: HostAnswer;
  /** Set while a granted tool runs. */
  running?: Running;
}

export interface Running {
  actionId: string;
  /** Hands the grant to an inner guard, once, if that guard is asking about the very same call. */
  passOn(call: GrantedCall): boolean;
  /** Throws unless these are the arguments that were judged. */
  confirm(input: unknown): void;
  /** The errors that the tool has passed to `noEffect`. */
  errorsWithoutEffect: Set<unknown>;
}

export interface GrantedCall {
  tool: string;
  callId: string;
  arguments: JsonObject;
  declared: string | undefined;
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

const MAX_WAIT_SECONDS = 86_400;

/** Not a request context: a client of a Mastra server can write to that. */
export const turns = new AsyncLocalStorage<Turn>();

/** Inside a guarded tool, the id of its action: an idempotency key, and where a receipt goes. */
export function currentActionId(): string | undefined {
  return turns.getStore()?.running?.actionId;
}

/**
 * `throw noEffect(error)` says that the running tool failed and changed nothing, so the same call may
 * be made again. It returns the error as it is, and does nothing else outside a guarded tool.
 */
export function noEffect<T extends Error>(error: T): T {
  turns.getStore()?.running?.errorsWithoutEffect.add(error);
  return error;
}

/** Continues the enclosing turn, if there is one, with `own` laid over its options. */
export function joinTurn(outer: Turn | undefined, own: GuardOptions, run: RunInfo): Turn {
  const given = Object.entries(own).filter(([, value]) => value !== undefined);
  const options: GuardOptions = { ...outer?.options, ...Object.fromEntries(given) };
  if (run.hasNoStorage) options.waitSeconds ??= 0;
  const client = own.client ?? outer?.client ?? new Wardkey();
  const { threadId, runId, requestContext = outer?.requestContext ?? new RequestContext() } = run;
  const choose = (name: "session" | "endUser", option = own[name]) =>
    typeof option === "function" ? required(name, option({ requestContext })) : option;

  const session = outer?.session ?? choose("session") ?? threadId ?? runId ?? randomUUID();
  const byDefault = outer ? outer.endUser : (session === threadId && run.resourceId) || undefined;
  const ids = { session, run: outer ? outer.run : runId, endUser: choose("endUser") ?? byDefault };
  const briefing = outer?.briefing ?? new Briefing(client, ids);
  briefing.include(client, run.isNested ?? false);
  const parentRun = run.isNested ? (ids.run ?? session) : outer?.parentRun;
  return { ...outer, ...ids, parentRun, client, options, requestContext, briefing };
}

export function idsOf({ session, run, endUser }: Turn): Ids {
  return { session, run, endUser };
}

export function originOf({ session, run, requestContext }: Turn): Origin {
  return { session, run, requestContext };
}

export function checkOptions(options: GuardOptions & ModelOptions): void {
  const { waitSeconds = 0, mcpGateway = [] } = options;
  if (!(waitSeconds >= 0 && waitSeconds <= MAX_WAIT_SECONDS)) {
    throw new WardkeyError("misconfigured", `waitSeconds must be from 0 to ${MAX_WAIT_SECONDS}.`);
  }
  if (!Array.isArray(mcpGateway) || mcpGateway.some((glob) => typeof glob !== "string")) {
    throw new WardkeyError("misconfigured", 'mcpGateway must be a list, such as ["wardkey_*"].');
  }
  // A host that means to bind the guard must not get an unbound one from an unset variable.
  if ("action" in options) required("action", options.action);
  if ("endUser" in options) required("endUser", options.endUser);
  if (options.memory) required("memory.pipeline", options.memory.pipeline);
  if ("pipeline" in options) required("pipeline", options.pipeline);
}

/**
 * A tool that may suspend has to tell Mastra so, which then runs a step's calls one at a time.
 * Mastra cannot finish a resumed call while another of the same step is still suspended.
 */
export function maySuspend(options: GuardOptions): boolean {
  return options.waitSeconds === undefined;
}

/** A function that finds no value refuses the call: a missing identity has no default. */
export async function resolveOption<T extends string | JsonObject>(
  name: string,
  option: PerCall<T> | undefined,
  origin: Origin,
): Promise<T | undefined> {
  return typeof option === "function" ? required(name, await option(origin)) : option;
}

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
  const isVerdict = [DeniedError, ApprovalPendingError, RejectedError].some(
    (verdict) => error instanceof verdict,
  );
  if (!(error instanceof WardkeyError)) return;
  if (!isVerdict || error.action?.verdict.cause === "over_budget") process.emitWarning(error);
}

function required<T>(name: string, value: T | undefined): T {
  if (value) return value;
  throw new WardkeyError("misconfigured", `The guard's \`${name}\` is empty. Give it a value.`);
}
