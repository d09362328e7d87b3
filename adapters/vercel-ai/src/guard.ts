// Puts a turn's hooks into the settings of each call of the SDK.
import {
  type generateText,
  isStepCount,
  type streamText,
  type Tool,
  type ToolApprovalStatus,
  type ToolExecutionOptions,
  ToolLoopAgent,
} from "ai";
import { WardkeyError } from "wardkey-client";
import { withLateApprovalLast } from "./approvals.js";
import { messagesOf, userWords } from "./messages.js";
import type { GuardOptions } from "./options.js";
import { type ApprovalQuestion, type Settings, Turn } from "./turn.js";

/** A `ToolLoopAgent`. No instance of that generic type matches the agents of all tools. */
type AnyAgent = { readonly version: "agent-v1"; readonly settings: object };

const copies = new WeakSet<object>();

/** A copy of `generateText`, `streamText` or an agent, whose tools run only when Wardkey grants it. */
export function guard<T extends typeof generateText | typeof streamText | AnyAgent>(
  target: T,
  options: GuardOptions = {},
): T {
  // Two guards would each claim every call, and the inner one would wait for the outer one's result.
  if (copies.has(target)) {
    throw new WardkeyError("misconfigured", "This has a guard already. Give guard() the original.");
  }
  const copy =
    typeof target === "function"
      ? guardFunction(target as (settings: Settings) => unknown, options)
      : guardAgent(target, options);
  copies.add(copy);
  return copy as T;
}

function guardFunction(call: (settings: Settings) => unknown, options: GuardOptions): object {
  return (settings: Settings) =>
    call(guardSettings(settings, userWords(messagesOf(settings)), options));
}

function guardAgent(agent: AnyAgent, options: GuardOptions): object {
  if (Object.getPrototypeOf(agent ?? {}) !== ToolLoopAgent.prototype) {
    const message = "guard() takes generateText, streamText or a ToolLoopAgent, but no subclass.";
    throw new WardkeyError("misconfigured", message);
  }
  const { settings } = agent as ToolLoopAgent;
  return new ToolLoopAgent<never>({
    ...settings,
    async prepareCall(call) {
      // Read first, because `prepareCall` is where an agent adds retrieved text to its prompt.
      const words = userWords(messagesOf(call));
      const prepared: object = (await settings.prepareCall?.(call)) ?? call;
      return guardSettings(prepared as Settings, words, options) as never;
    },
  });
}

function guardSettings(given: Settings, words: string[] | undefined, options: GuardOptions) {
  const settings = { ...given };
  if (given.messages) settings.messages = withLateApprovalLast(given.messages);
  if (Array.isArray(given.prompt)) settings.prompt = withLateApprovalLast(given.prompt);
  const turn = new Turn(settings, words, options);
  const tools = { ...settings.tools };
  for (const [name, tool] of Object.entries(tools)) {
    if (!options.unguarded?.includes(name)) tools[name] = guardTool(name, tool, turn);
  }
  const stopConditions = [settings.stopWhen ?? isStepCount(1)].flat();
  return {
    ...settings,
    tools,
    toolApproval: async (question) => turn.approve(question, await ownApproval(settings, question)),
    prepareStep: (step) => turn.prepareStep(step),
    async stopWhen(progress) {
      if (turn.mustPause) return false;
      const verdicts = await Promise.all(stopConditions.map((isMet) => isMet(progress)));
      return verdicts.includes(true);
    },
  } satisfies Settings;
}

function guardTool(name: string, tool: Tool, turn: Turn): Tool {
  const { execute } = tool;
  // The SDK replaces the `execute` of a tool search and of a tool that calls other tools.
  const isReplaced =
    Symbol.for("vercel.ai.toolSearch") in tool || "experimental_toolCaller" in tool;
  if (!execute || isReplaced) {
    const message = `Wardkey cannot run the tool "${name}" on a grant, since a provider, a browser or the SDK runs it. Name it in the guard's \`unguarded\`, or remove it.`;
    throw new WardkeyError("misconfigured", message);
  }
  function run(input: object, call: ToolExecutionOptions<unknown>, emit?: (part: unknown) => void) {
    return turn.execute(name, input, call, async (args) => {
      let result = await execute?.call(tool, args, call);
      if (typeof result?.[Symbol.asyncIterator] !== "function") return result;
      const parts = result;
      result = undefined;
      for await (result of parts) emit?.(result);
      return result;
    });
  }
  if (execute.constructor.name !== "AsyncGeneratorFunction") return { ...tool, execute: run };
  const stream: typeof execute = (input, call) =>
    new ReadableStream({
      async start(controller) {
        controller.enqueue(await run(input, call, (part) => controller.enqueue(part)));
        controller.close();
      },
    });
  return { ...tool, execute: stream };
}

/** What the application's own settings say of a call, in the SDK's order of precedence. */
async function ownApproval({ toolApproval, tools }: Settings, question: ApprovalQuestion) {
  const { toolCall, messages, runtimeContext, toolsContext } = question;
  const { toolName, toolCallId, input } = toolCall;
  const context = (toolsContext as Record<string, never>)[toolName] as never;
  let status: ToolApprovalStatus;
  if (typeof toolApproval === "function") {
    status = await toolApproval(question);
  } else if (toolApproval?.[toolName] != null) {
    const rule = toolApproval[toolName];
    const details = { toolCallId, messages, runtimeContext, toolContext: context };
    status = typeof rule === "function" ? await rule(input as never, details) : rule;
  } else {
    const rule = tools?.[toolName]?.needsApproval;
    const details = { toolCallId, messages, context };
    const isNeeded = typeof rule === "function" ? await rule(input as never, details) : rule;
    status = isNeeded ? "user-approval" : undefined;
  }
  return typeof status === "object" ? status : { type: status ?? "not-applicable" };
}
