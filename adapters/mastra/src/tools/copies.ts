// Copies of Mastra's tools, and the marks that say which of them have a guard.
import type { StandardSchemaWithJSON } from "@mastra/core/schema";
import type { RunInfo } from "../turn.js";
import type { Parse } from "./arguments.js";
import type { Suspension } from "./dispatch.js";
import type { Listed } from "./mcp.js";

export type Execute = (input: unknown, context?: Context) => unknown;

/** A tool as its author made it, or as Mastra built it for one run. */
export interface AnyTool extends Listed {
  id?: string;
  description?: string;
  execute?: Execute;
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
export interface Context extends Partial<Suspension>, RunInfo {
  toolCallId?: string;
  suspendedToolRunId?: string;
  abortSignal?: AbortSignal;
  mastra?: unknown;
  agent?: Context;
  workflow?: Context & { workflowId?: string };
}

/** The `execute` functions that need no further guard. */
const guarded = new WeakSet<object>();

/** The `onInputStart` functions by which `announceGuard` speaks. */
const guardedAtSource = new WeakSet<object>();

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
export function announceGuard(tool: AnyTool): AnyTool {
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

export function mapTools(tools: Tools, change: (tool: AnyTool, name: string) => AnyTool): Tools {
  return Object.fromEntries(
    Object.entries(tools).map(([name, tool]) => [name, change(tool, name)]),
  );
}

type Validate = StandardSchemaWithJSON["~standard"]["validate"];

export function withValidator(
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
