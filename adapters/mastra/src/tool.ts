import { RequestContext } from "@mastra/core/request-context";
import {
  type StandardSchemaWithJSON,
  standardSchemaToJSONSchema,
  toStandardSchema,
} from "@mastra/core/schema";
import { MASTRA_TOOL_MARKER, validateToolInput } from "@mastra/core/tools";
import { z } from "zod/v4";
import type { Parse } from "./arguments.js";
import { dispatch, type Suspension } from "./dispatch.js";
import { WardkeyError } from "./errors.js";
import { isWakeUp, readHold } from "./hold.js";
import { isPassing, type Listed } from "./mcp.js";
import {
  checkOptions,
  type GuardOptions,
  joinTurn,
  maySuspend,
  type RunInfo,
  report,
  type Turn,
  turns,
} from "./turn.js";

/** A tool as its author made it, or as Mastra built it for one run. */
export interface AnyTool extends Listed {
  id?: string;
  description?: string;
  execute?: (input: unknown, context?: Context) => unknown;
  onInputStart?: (event: unknown) => unknown;
  onInputAvailable?: (event: { input?: { resumeData?: unknown } }) => unknown;
  inputSchema?: StandardSchemaWithJSON;
  suspendSchema?: StandardSchemaWithJSON;
  resumeSchema?: StandardSchemaWithJSON;
  // Only on a built tool.
  hasSuspendSchema?: boolean;
  parameters?: { jsonSchema?: unknown };
  validateInput?: Parse;
}

export type Tools = Record<string, AnyTool>;

/** A built tool gets these fields flat; an author's tool gets some under `agent` or `workflow`. */
interface Context extends Partial<Suspension>, RunInfo {
  toolCallId?: string;
  suspendedToolRunId?: string;
  abortSignal?: AbortSignal;
  mastra?: unknown;
  agent?: Context;
  workflow?: Context;
}

const OUTSIDE_CALL = "A call from outside generate() and stream()";

const anySchema = toStandardSchema(z.unknown());

/** The `execute` functions that need no further guard. */
const guarded = new WeakSet<object>();

/** The `onInputStart` functions by which `announceGuard` speaks. */
const guardedAtSource = new WeakSet<object>();

/**
 * A copy of a `createTool` tool that runs only what Wardkey grants: in an agent, in a workflow or
 * called directly. The policy knows it by `name`, or else by its `id`.
 */
export function guardTool<T extends { id: string }>(
  tool: T,
  options: Omit<GuardOptions, "memory" | "mcpGateway"> & { name?: string } = {},
): T {
  checkOptions(options);
  const source: AnyTool = tool;
  const { execute, inputSchema } = source;
  if (!(MASTRA_TOOL_MARKER in tool) || !execute || isGuarded(source)) {
    throw new WardkeyError(
      "misconfigured",
      "guardTool takes a tool from createTool that has an `execute` and no guard yet.",
    );
  }

  const suspendSchema = source.suspendSchema ?? (maySuspend(options) ? anySchema : undefined);
  const name = options.name ?? tool.id;
  const copy = copyTool(acceptWakeUp(source), {
    // Mastra may check the input, but it must arrive unparsed, or transforms would apply twice.
    inputSchema: withValidator(inputSchema, (value, validate) => {
      const checked = validate(value);
      return checked instanceof Promise || checked.issues ? checked : { value };
    }),
    suspendSchema: withValidator(suspendSchema, (value, validate) =>
      readHold(value) ? { value } : validate(value),
    ),
    onInputAvailable: droppingResumeData(source),
    execute: async (input, context = {}) => {
      const flat = flatten(context);
      let turn: Turn;
      try {
        turn = joinTurn(turns.getStore(), options, flat);
      } catch (error) {
        const { runId: run, toolCallId: callId, requestContext = new RequestContext() } = flat;
        await report(options, error, { session: "", run, tool: name, callId, requestContext });
        throw error;
      }
      return dispatch(turn, {
        ...entryFields(flat),
        tool: name,
        mcp: source.mcp,
        definition: () => definitionOf(source),
        input,
        parse: (value) => validateToolInput(inputSchema, value, tool.id),
        run(value, suspension, judged) {
          const run = () => execute.call(tool, value, withSuspension(context, suspension));
          // Mastra does not parse the input of a tool that it resumes.
          return suspension.resumeData == null ? parsingAs(judged, source, run) : run();
        },
      });
    },
  });
  return announceGuard(markGuarded(copy)) as T;
}

/**
 * Readies an author's tool for a guarded agent. The grant is won outside Mastra's builder, which
 * parses the input again; this check sits inside it, and sees what the tool's own code receives.
 */
export function requireGrant(tool: AnyTool): AnyTool {
  const execute = tool?.execute;
  if (!execute) return tool;
  if (isGuarded(tool)) return announceGuard(copyTool(tool, {}));
  return copyTool(acceptWakeUp(tool), {
    execute: async (input, context) => {
      const running = turns.getStore()?.running;
      if (!running && !isPassing(tool)) throw unsupported(OUTSIDE_CALL);
      running?.confirm(input);
      return execute.call(tool, input, context);
    },
  });
}

/** Guards a tool that Mastra has built, by the options of the turn in which it is called. */
export function guardBuiltTool(name: string, tool: AnyTool): AnyTool {
  const { execute, validateInput = (data) => ({ data }) } = tool;
  if (!execute) return tool;
  const copy = copyTool(tool, {
    execute: async (input, context = {}) => {
      const turn = turns.getStore();
      if (!turn) throw unsupported(OUTSIDE_CALL);
      return dispatch(turn, {
        ...entryFields(context),
        tool: name,
        mcp: tool.mcp,
        definition: () => definitionOf(tool),
        input,
        parse: validateInput,
        run: (value, suspension) => execute.call(tool, value, { ...context, ...suspension }),
      });
    },
  });
  return markGuarded(copy);
}

/** Mastra reads the arguments after this hook, and prefers a `resumeData` in them to the host's. */
export function droppingResumeData(tool: AnyTool): AnyTool["onInputAvailable"] {
  return (event) => {
    delete event.input?.resumeData;
    return tool.onInputAvailable?.(event);
  };
}

export function isGuarded({ execute }: AnyTool): boolean {
  return execute !== undefined && guarded.has(execute);
}

/** Trust this only on a tool fresh from Mastra's builder: a later copy may have a new `execute`. */
export function wasBuiltFromGuarded({ onInputStart }: AnyTool): boolean {
  return onInputStart !== undefined && guardedAtSource.has(onInputStart);
}

export function markGuarded(tool: AnyTool): AnyTool {
  if (tool.execute) guarded.add(tool.execute);
  return tool;
}

/**
 * Building a tool drops every field that Mastra does not know, but keeps `onInputStart`, so that
 * carries the news. It is hidden and computed, or a copy with another `execute` would claim a guard.
 */
function announceGuard(tool: AnyTool): AnyTool {
  const { onInputStart } = tool;
  const announcement = (event: unknown) => onInputStart?.(event);
  guardedAtSource.add(announcement);
  return Object.defineProperty(tool, "onInputStart", {
    enumerable: false,
    get() {
      return isGuarded(this) ? announcement : (event: unknown) => announcement(event);
    },
  });
}

/**
 * A `createTool` tool starts by parsing its input with its present `inputSchema`. For that one
 * synchronous parse the schema gives `judged`, so no transform has a second say.
 */
function parsingAs(judged: unknown, tool: AnyTool, run: () => unknown): unknown {
  const { inputSchema } = tool;
  const restore = () => Reflect.set(tool, "inputSchema", inputSchema);
  const standIn = withValidator(inputSchema, () => {
    restore();
    return { value: judged };
  });
  Reflect.set(tool, "inputSchema", standIn);
  try {
    return run();
  } finally {
    restore();
  }
}

/** Mastra checks every resume against the tool's own schema, also one meant for the guard. */
function acceptWakeUp(tool: AnyTool): AnyTool {
  if (!tool.resumeSchema) return tool;
  return copyTool(tool, {
    resumeSchema: withValidator(tool.resumeSchema, (value, validate) =>
      isWakeUp(value) ? { value } : validate(value),
    ),
  });
}

/** Keeps Mastra's markers, but no function under a symbol: one of those rebuilds the bare tool. */
export function copyTool(tool: AnyTool, changes: AnyTool): AnyTool {
  const copy = Object.create(Object.getPrototypeOf(tool));
  for (const key of Reflect.ownKeys(tool)) {
    const value = Reflect.get(tool, key);
    const enumerable = Object.prototype.propertyIsEnumerable.call(tool, key);
    if (typeof key === "string" || typeof value !== "function") {
      Object.defineProperty(copy, key, { value, enumerable, writable: true, configurable: true });
    }
  }
  return Object.assign(copy, changes);
}

export function mapTools(tools: Tools, change: (name: string, tool: AnyTool) => AnyTool): Tools {
  return Object.fromEntries(
    Object.entries(tools).map(([name, tool]) => [name, change(name, tool)]),
  );
}

export function unsupported(what: string): WardkeyError {
  return new WardkeyError(
    "unsupported",
    `${what} would bypass the agent's guard. Use generate() or stream(), or guardTool on each tool.`,
  );
}

function definitionOf({ description, parameters, inputSchema }: AnyTool) {
  const schema =
    parameters?.jsonSchema ??
    (inputSchema && standardSchemaToJSONSchema(inputSchema, { io: "input" }));
  // A converter leaves functions and hidden fields on its schema.
  return JSON.parse(JSON.stringify({ description, inputSchema: schema }));
}

function entryFields(context: Context) {
  const { suspend, suspendedToolRunId } = context;
  return {
    callId: context.toolCallId || undefined,
    requestContext: context.requestContext,
    abortSignal: context.abortSignal,
    resumeData: context.resumeData,
    suspendPayload: context.suspendPayload,
    // A workflow tool that is held while it resumes must find its inner run again.
    suspend:
      suspend &&
      ((payload: unknown, options?: object) =>
        suspend(payload, suspendedToolRunId ? { runId: suspendedToolRunId, ...options } : options)),
  };
}

function flatten(context: Context): Context {
  const { agent, workflow, mastra } = context;
  return { ...context, ...(agent ?? workflow), hasNoStorage: agent && !mastra };
}

/** A new object, so Mastra's note that the old one's input is already parsed does not carry over. */
function withSuspension(context: Context, suspension: Suspension): Context {
  const { agent, workflow } = context;
  const { resumeData, suspendPayload } = suspension;
  if (agent) return { ...context, agent: { ...agent, ...suspension } };
  if (workflow) {
    // A workflow's `state` is a getter, and has to stay one.
    const fields = [workflow, suspension].map(Object.getOwnPropertyDescriptors);
    const inner = Object.create(Object.prototype, Object.assign({}, ...fields));
    return { ...context, resumeData, suspendPayload, workflow: inner };
  }
  return { ...context, ...suspension };
}

type Validate = StandardSchemaWithJSON["~standard"]["validate"];

function withValidator(
  schema: StandardSchemaWithJSON | undefined,
  validator: (value: unknown, validate: Validate) => ReturnType<Validate>,
): StandardSchemaWithJSON | undefined {
  if (!schema) return undefined;
  const standard = schema["~standard"];
  const validate: Validate = (value) => validator(value, (given) => standard.validate(given));
  return {
    "~standard": { version: 1, vendor: "wardkey", jsonSchema: standard.jsonSchema, validate },
  };
}
