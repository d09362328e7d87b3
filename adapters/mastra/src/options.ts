import type { MastraModelConfig } from "@mastra/core/llm";
import type { RequestContext } from "@mastra/core/request-context";
import {
  type Action,
  type JsonObject,
  MAX_WAIT_SECONDS,
  type Wardkey,
  type WardkeyEvent,
} from "wardkey-client";
import { misconfigured } from "./errors.js";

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

type PerCall<T> = T | ((origin: Origin) => T | Promise<T>);

export function checkOptions(options: GuardOptions & ModelOptions): void {
  const { waitSeconds = 0, mcpGateway = [] } = options;
  if (!(waitSeconds >= 0 && waitSeconds <= MAX_WAIT_SECONDS)) {
    throw misconfigured(`waitSeconds must be from 0 to ${MAX_WAIT_SECONDS}.`);
  }
  if (!Array.isArray(mcpGateway) || mcpGateway.some((glob) => typeof glob !== "string")) {
    throw misconfigured('mcpGateway must be a list, such as ["wardkey_*"].');
  }
  // A host that means to bind the guard must not get an unbound one from an unset variable.
  for (const name of ["action", "endUser", "pipeline"] as const) {
    if (name in options) required(name, options[name]);
  }
  if (options.memory) required("memory.pipeline", options.memory.pipeline);
}

/** Lays `own` over `base`. An option that is `undefined` hides nothing. */
export function overlay<T extends object>(base: T | undefined, own: T | undefined): T {
  const given = Object.entries(own ?? {}).filter(([, value]) => value !== undefined);
  return { ...base, ...Object.fromEntries(given) } as T;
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

/** What the rules read of a call, beside its arguments. */
export async function resolveFacts({ authority, context }: GuardOptions, origin: Origin) {
  return {
    authority: await resolveOption("authority", authority, origin),
    context: await resolveOption("context", context, origin),
  };
}

export function required<T>(name: string, value: T | undefined): T {
  if (value) return value;
  throw misconfigured(`The guard's \`${name}\` is empty. Give it a value.`);
}
