// What the guards change in the options of Mastra's loop.
import { MessageList } from "@mastra/core/agent";
import type { MastraMemory, MemoryConfig } from "@mastra/core/memory";
import type { ProcessInputStepArgs, Processor } from "@mastra/core/processors";
import { MASTRA_TOOL_MARKER } from "@mastra/core/tools";
import { results, type Snapshot, suspendedMessages } from "./conversation.js";
import { servedName } from "./mcp.js";
import { storesRead, WORKING_MEMORY_TOOLS } from "./memory.js";
import { modelRecorder } from "./model.js";
import type { Run } from "./run.js";
import type { Steps } from "./step.js";
import {
  type AnyTool,
  copyTool,
  droppingResumeData,
  guardBuiltTool,
  guardTool,
  isGuarded,
  mapTools,
  type Tools,
} from "./tool.js";
import { maySuspend, originOf, type RunInfo, report, type Turn, turns } from "./turn.js";

/** What Mastra starts its loop with, after all defaults and per-call options are merged. */
export interface Loop extends RunInfo {
  tools?: Tools;
  messageList: MessageList;
  resumeContext?: { snapshot?: Snapshot; resumeData?: unknown };
  llmRequestInputProcessors?: Processor[];
  options?: {
    prepareStep?: (step: ProcessInputStepArgs) => unknown;
    onFinish?: (result: { finishReason?: string }, ...rest: unknown[]) => unknown;
  };
  /** Absent from a call that is no run, such as the one for a thread's title. */
  _internal?: {
    backgroundTaskManager?: unknown;
    memory?: MastraMemory;
    memoryConfig?: MemoryConfig;
  };
}

/** Notes all that the run's model is about to read. */
export function briefLoop(loop: Loop, run: Run, turn: Turn): Loop {
  const { briefing, client, options } = turn;
  if (!run.isNested) {
    briefing.heard(run.words ?? []);
  } else if (!sharesSession(run, turn)) {
    briefing.sawUntrusted(client, "A prompt that a model in another session may have written.");
  }
  const history = [
    ...loop.messageList.get.all.db(),
    ...suspendedMessages(loop.resumeContext?.snapshot),
  ];
  const seen = results(history).filter(({ tool }) => bringsText(tool));
  briefing.sawResults(seen.map(({ tool }) => servedName(loop.tools?.[tool], client) ?? tool));
  for (const { tool, isHosted } of seen) {
    const known = loop.tools?.[tool];
    if (isHosted || (known && !known.execute)) briefing.sawUnclaimed(tool);
  }
  const { memory, memoryConfig } = loop._internal ?? {};
  if (memory && options.memory !== false) {
    const stores = storesRead(memory, { ...loop, memoryConfig }, run.threads);
    if (stores.length) briefing.recalled(client, stores);
  }

  // Only this process knows the user's words and the other keys, and a resume may be in another.
  const onFinish: NonNullable<Loop["options"]>["onFinish"] = async (result, ...rest) => {
    if (result.finishReason === "suspended" || briefing.isSplit) {
      await briefing.beforeCall().catch((error) => report(options, error, originOf(turn)));
    }
    return loop.options?.onFinish?.(result, ...rest);
  };
  return { ...loop, options: { ...loop.options, onFinish } };
}

/** Takes over each step's model, once the last processor has chosen it. */
export function watchSteps(loop: Loop, steps: Steps): Loop {
  const prepareStep = async (step: ProcessInputStepArgs) => {
    const changes = stepChanges(await loop.options?.prepareStep?.(step));
    const chosen = Reflect.get(changes, "model") ?? step.model;
    const model = await steps.begin({ ...step, ...changes, model: chosen });
    return model ? { ...changes, model } : changes;
  };
  return {
    ...loop,
    options: { ...loop.options, prepareStep },
    // First, so that no cache keeps a reply that was stopped.
    llmRequestInputProcessors: [steps.tripwire(), ...(loop.llmRequestInputProcessors ?? [])],
  };
}

/** Claims nothing, but has whatever a tool starts share the turn. */
export function shareTurn(loop: Loop, turn: Turn, steps: Steps): Loop {
  return enterTools(loop, turn, (name, tool) =>
    copyTool(tool, {
      async execute(input, context) {
        try {
          return await tool.execute?.(input, context);
        } finally {
          const isClaimed = isGuarded(tool) || steps.current?.isAtGateway;
          if (!isClaimed && bringsText(name)) turn.briefing.sawUnclaimed(name);
        }
      },
    }),
  );
}

/** Has each of the loop's tools win a grant, and each of its model's responses recorded. */
export function guardLoop(loop: Loop, turn: Turn, steps: Steps): Loop {
  const guarded = enterTools(loop, turn, (name, tool) => {
    const inner = guardOnce(name, tool, turn);
    const hasSuspendSchema = inner.hasSuspendSchema || maySuspend(turn.options);
    const onInputAvailable = droppingResumeData(inner);
    const execute: AnyTool["execute"] = (input, context) => inner.execute?.(input, context);
    return copyTool(inner, { execute, hasSuspendSchema, onInputAvailable });
  });
  return {
    ...guarded,
    llmRequestInputProcessors: [
      ...(loop.llmRequestInputProcessors ?? []),
      modelRecorder(turn, steps),
    ],
    // A worker that takes a background task up runs the bare tool, outside this loop.
    _internal: { ...loop._internal, backgroundTaskManager: undefined },
  };
}

/** Runs in the turn the tools that a resumed call finds, and each step's after the last processor. */
function enterTools(loop: Loop, turn: Turn, ready: (name: string, tool: AnyTool) => AnyTool): Loop {
  const entered = new WeakSet<object>();
  const enter = (name: string, tool: AnyTool): AnyTool => {
    if (!tool?.execute || entered.has(tool.execute)) return tool;
    const inner = ready(name, tool);
    const execute: AnyTool["execute"] = (input, context) => {
      // A processor's wrapper enters twice, and the second entry must keep the first one's grant.
      const outer = turns.getStore();
      const isReentry = outer?.options === turn.options;
      return turns.run(isReentry ? outer : turn, () => inner.execute?.(input, context));
    };
    entered.add(execute);
    return copyTool(inner, { execute });
  };

  const prepareStep = async (step: ProcessInputStepArgs) => {
    const changes = stepChanges(await loop.options?.prepareStep?.(step));
    const { tools = {} } = { tools: step.tools as Tools | undefined, ...changes };
    return { ...changes, tools: mapTools(tools, enter) };
  };
  return {
    ...loop,
    tools: mapTools(loop.tools ?? {}, enter),
    options: { ...loop.options, prepareStep },
  };
}

/** Whether what started a nested run has given it its labels. */
function sharesSession({ outer, starter }: Run, { session, client }: Turn): boolean {
  return Boolean(outer) || (starter?.session === session && starter.client.hasKeyOf(client));
}

function bringsText(tool: string): boolean {
  return !WORKING_MEMORY_TOOLS.includes(tool);
}

function guardOnce(name: string, tool: AnyTool, { options: { waitSeconds } }: Turn): AnyTool {
  if (isGuarded(tool)) return tool;
  if (!(MASTRA_TOOL_MARKER in tool)) return guardBuiltTool(name, tool);
  return guardTool(tool as AnyTool & { id: string }, { name, waitSeconds });
}

function stepChanges(result: unknown): object {
  if (result instanceof MessageList) return { messageList: result };
  return Array.isArray(result) ? { messages: result } : (result ?? {});
}
