// The guard of one tool, for each form in which Mastra holds a tool.
import { RequestContext } from "@mastra/core/request-context";
import { standardSchemaToJSONSchema, toStandardSchema } from "@mastra/core/schema";
import { MASTRA_TOOL_MARKER, validateToolInput } from "@mastra/core/tools";
import type { Wardkey } from "wardkey-client";
import { z } from "zod/v4";
import { bypass, misconfigured, report } from "../errors.js";
import { checkOptions, type GuardOptions, maySuspend } from "../options.js";
import { joinTurn, type Turn, turns } from "../turn.js";
import type { Parse } from "./arguments.js";
import {
  type AnyTool,
  announceGuard,
  type Context,
  copyTool,
  type Execute,
  isGuarded,
  markGuarded,
  withValidator,
} from "./copies.js";
import { dispatch, type Suspension } from "./dispatch.js";
import { isWakeUp, readHold } from "./hold.js";
import { isPassing, servedName } from "./mcp.js";

const OUTSIDE_CALL = "A call from outside generate() and stream()";

const anySchema = toStandardSchema(z.unknown());

/** The author's `execute`, by the one that `guardInPlace` put in its place. */
const originals = new WeakMap<Execute, Execute>();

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
  const execute = originalOf(source);
  if (!(MASTRA_TOOL_MARKER in tool) || !execute || isGuarded(source)) {
    throw misconfigured(
      "guardTool takes a tool from createTool that has an `execute` and no guard yet.",
    );
  }
  const suspendSchema = source.suspendSchema ?? (maySuspend(options) ? anySchema : undefined);
  const copy = copyTool(acceptWakeUp(source), {
    // Mastra may check the input, but it must arrive unparsed, or transforms would apply twice.
    inputSchema: withValidator(source.inputSchema, (value, validate) => {
      const checked = validate(value);
      return checked instanceof Promise || checked.issues ? checked : { value };
    }),
    suspendSchema: withValidator(suspendSchema, (value, validate) =>
      readHold(value) ? { value } : validate(value),
    ),
    onInputAvailable: droppingResumeData(source),
    execute: judged(source, execute, options.name ?? tool.id, options),
  });
  return announceGuard(markGuarded(copy)) as T;
}

/**
 * Changes a guarded agent's own tool, because a workflow step and the routes of Mastra's server hold
 * that very object. A call that an agent makes is left to that agent's guard.
 */
export function guardInPlace(tool: AnyTool, name: string, options: () => GuardOptions): AnyTool {
  const execute = tool?.execute;
  if (!execute || isGuarded(tool) || originals.has(execute)) return tool;
  // The MCP gateway judges its own tools, whoever calls them.
  if (servedName(tool, options().client as Wardkey) !== undefined) return tool;
  tool.execute = (input, context) => {
    const isAgents = MASTRA_TOOL_MARKER in tool ? context?.agent : context?.toolCallId;
    const turn = turns.getStore();
    // Agents may share a tool, so the guard whose call is running comes first.
    if (!isAgents)
      return judged(tool, execute, name, turn?.running ? {} : options())(input, context);
    if (!turn?.running || turn.running.tool === name) return execute.call(tool, input, context);
    // Another tool has handed on its own context. It would take a suspension for a result, and go on.
    const { waitSeconds = 0 } = turn.options;
    return judged(tool, execute, name, { waitSeconds })(input, context);
  };
  originals.set(tool.execute, execute);
  return tool;
}

/**
 * Readies an author's tool for a guarded agent. The grant is won outside Mastra's builder, which
 * parses the input again; this check sits inside it, and sees what the tool's own code receives.
 */
export function requireGrant(tool: AnyTool): AnyTool {
  const execute = originalOf(tool);
  if (!execute) return tool;
  if (isGuarded(tool)) return announceGuard(copyTool(tool, {}));
  return copyTool(acceptWakeUp(tool), {
    execute: async (input, context) => {
      const running = turns.getStore()?.running;
      if (!running && !isPassing(tool)) throw bypass(OUTSIDE_CALL);
      running?.confirm(input);
      return parsingAs(input, tool, context, () => execute.call(tool, input, context));
    },
  });
}

/** Guards a tool that Mastra has built, by the options of the turn in which it is called. */
export function guardBuiltTool(tool: AnyTool, name: string): AnyTool {
  const { execute } = tool;
  if (!execute) return tool;
  const copy = copyTool(tool, {
    execute: async (input, context = {}) => {
      const turn = turns.getStore();
      if (!turn) throw bypass(OUTSIDE_CALL);
      return dispatch(turn, {
        ...entryFields(tool, name, input, context),
        parse: parserOfBuilt(tool, name),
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

function originalOf(tool: AnyTool | undefined): Execute | undefined {
  return tool?.execute && (originals.get(tool.execute) ?? tool.execute);
}

/** An author's `execute`, behind the guard. Only a `createTool` tool parses its own input. */
function judged(tool: AnyTool, execute: Execute, name: string, options: GuardOptions): Execute {
  const schema = MASTRA_TOOL_MARKER in tool ? tool.inputSchema : undefined;
  return async (input, context = {}) => {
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
      ...entryFields(tool, name, input, flat),
      parse: (value) => validateToolInput(schema, value, tool.id),
      run(value, suspension, args) {
        const inner = withSuspension(context, suspension);
        return parsingAs(args, tool, inner, () => execute.call(tool, value, inner));
      },
    });
  };
}

/** Older versions of Mastra give a built tool no `validateInput`, but the same schema. */
function parserOfBuilt({ validateInput, parameters }: AnyTool, name: string): Parse {
  if (validateInput) return validateInput;
  const schema =
    parameters && "validate" in parameters ? toStandardSchema(parameters as never) : undefined;
  return (value) => validateToolInput(schema, value, name);
}

/**
 * A `createTool` tool starts by parsing its input with its present `inputSchema`, unless it is resumed.
 * For that one synchronous parse the schema gives `args`, so no transform has a second say.
 */
function parsingAs(args: unknown, tool: AnyTool, context: Context | undefined, run: () => unknown) {
  if (!(MASTRA_TOOL_MARKER in tool) || flatten(context ?? {}).resumeData != null) return run();
  const { inputSchema } = tool;
  const restore = () => Reflect.set(tool, "inputSchema", inputSchema);
  const standIn = withValidator(inputSchema, () => {
    restore();
    return { value: args };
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

function definitionOf({ description, parameters, inputSchema }: AnyTool) {
  const schema =
    parameters?.jsonSchema ??
    (inputSchema && standardSchemaToJSONSchema(inputSchema, { io: "input" }));
  // A converter leaves functions and hidden fields on its schema.
  return JSON.parse(JSON.stringify({ description, inputSchema: schema }));
}

function entryFields(tool: AnyTool, name: string, input: unknown, context: Context) {
  const { suspend, suspendedToolRunId } = context;
  return {
    tool: name,
    input,
    mcp: tool.mcp,
    definition: () => definitionOf(tool),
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
  // A route of Mastra's server poses as a workflow that has no id, and cannot be resumed.
  const hasNoStorage = agent ? !mastra : workflow && !workflow.workflowId;
  return { ...context, ...(agent ?? workflow), hasNoStorage };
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
