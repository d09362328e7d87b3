// What the guards change in the options of Mastra's loop.
import { MessageList } from "@mastra/core/agent";
import type { MastraMemory, MemoryConfig } from "@mastra/core/memory";
import type { ProcessInputStepArgs, Processor } from "@mastra/core/processors";
import { MASTRA_TOOL_MARKER } from "@mastra/core/tools";
import { hasAttachment, type ResumeContext, results, suspendedMessages } from "./conversation.js";
import { report } from "./errors.js";
import { storesRead, WORKING_MEMORY_TOOLS } from "./memory/view.js";
import { afterInstructions } from "./models/prompt.js";
import { modelRecorder } from "./models/recorder.js";
import { Steps } from "./models/step.js";
import { maySuspend } from "./options.js";
import type { Run } from "./run.js";
import {
  type AnyTool,
  copyTool,
  type Execute,
  isGuarded,
  mapTools,
  type Tools,
} from "./tools/copies.js";
import { droppingResumeData, guardBuiltTool, guardTool } from "./tools/guards.js";
import { servedName } from "./tools/mcp.js";
import { originOf, type RunInfo, type Turn, turns } from "./turn.js";

/** What Mastra starts its loop with, after all defaults and per-call options are merged. */
export interface Loop extends RunInfo {
  tools?: Tools;
  messageList: MessageList;
  resumeContext?: ResumeContext;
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

/** Has the loop's model calls and tools share the turn. If `claims`, each tool must also win a grant. */
export function takeOverLoop(loop: Loop, turn: Turn, run: Run | undefined, claims: boolean): Loop {
  const { session, options } = turn;
  const steps = new Steps(turn);
  if (run) noteReadings(loop, run, turn, steps);

  const entered = new WeakSet<Execute>();
  const enter = (tool: AnyTool, name: string): AnyTool => {
    if (!tool?.execute || entered.has(tool.execute)) return tool;
    const inner = claims ? claiming(tool, name, turn) : unclaimed(tool, name, turn, steps);
    const execute: Execute = (input, context) => {
      // A processor's wrapper enters twice, and the second entry must keep the first one's grant.
      const outer = turns.getStore();
      return turns.run(outer?.options === options ? outer : turn, () =>
        inner.execute?.(input, context),
      );
    };
    entered.add(execute);
    return copyTool(inner, { execute });
  };

  // Mastra calls this after the last processor has chosen a step's model and tools.
  const prepareStep = async (step: ProcessInputStepArgs) => {
    const changes = stepChanges(await loop.options?.prepareStep?.(step));
    const chosen = { ...step, ...changes, model: changes.model ?? step.model };
    const model = await steps.begin(chosen);
    return {
      ...changes,
      ...(model && { model }),
      tools: mapTools((chosen.tools ?? {}) as Tools, enter),
    };
  };

  // Only this process knows the user's words and the other keys, and a resume may be in another.
  const onFinish: NonNullable<Loop["options"]>["onFinish"] = async (result, ...rest) => {
    if (run && (result.finishReason === "suspended" || session.hasSeveralKeys)) {
      await session.flush().catch((error) => report(options, error, originOf(turn)));
    }
    return loop.options?.onFinish?.(result, ...rest);
  };

  // The tripwire is first, so that no cache keeps a reply that was stopped.
  const processors = [steps.tripwire(), ...(loop.llmRequestInputProcessors ?? [])];
  const isNewTurn = run && !run.isNested && !loop.resumeContext && session.id !== loop.runId;
  if (claims && isNewTurn) processors.unshift(heldCallsNote(turn));
  if (claims) processors.push(modelRecorder(turn, steps));
  return {
    ...loop,
    // A resumed call finds its tool here.
    tools: mapTools(loop.tools ?? {}, enter),
    options: { ...loop.options, prepareStep, onFinish },
    llmRequestInputProcessors: processors,
    // A worker that takes a background task up runs the bare tool, outside this loop.
    _internal: claims ? { ...loop._internal, backgroundTaskManager: undefined } : loop._internal,
  };
}

/** Notes all that the run's model is about to read. */
function noteReadings(loop: Loop, run: Run, { session, options }: Turn, steps: Steps): void {
  const starter = run.starter?.session;
  const hasLabels =
    run.outer || (starter?.id === session.id && starter.client.hasKeyOf(session.client));
  if (!run.isNested) session.noteUser(run.words);
  else if (!hasLabels)
    session.noteUntrusted("A prompt that a model in another session may have written.");

  const history = [
    ...loop.messageList.get.all.db(),
    ...suspendedMessages(loop.resumeContext?.snapshot),
  ];
  if (hasAttachment(history)) {
    session.noteAttachment();
    steps.mustReportFirst = true;
  }
  const seen = results(history).filter(({ tool }) => !WORKING_MEMORY_TOOLS.includes(tool));
  session.noteHistory(
    seen.map(({ tool }) => servedName(loop.tools?.[tool], session.client) ?? tool),
  );
  for (const { tool, isHosted } of seen) {
    const known = loop.tools?.[tool];
    if (isHosted || (known && !known.execute)) session.noteUnclaimed(tool);
  }
  const { memory, memoryConfig } = loop._internal ?? {};
  if (memory && loop.threadId && options.memory !== false) {
    session.noteStores(storesRead(memory, { ...loop, memoryConfig }, run.threads));
    steps.mustReportFirst = true;
  }
}

/** Tells the model where the held calls of earlier turns stand. Memory does not keep the note. */
function heldCallsNote({ session }: Turn): Processor {
  let mayHaveAny = true;
  return {
    id: "wardkey-held-calls",
    async processLLMRequest({ prompt }) {
      // Asked again at each step, since the last one may have run such a call.
      const content = mayHaveAny && !session.isStalled ? await session.heldMessage() : undefined;
      mayHaveAny = content !== undefined;
      return content
        ? { prompt: afterInstructions(prompt, [{ role: "system", content }]) }
        : undefined;
    },
  };
}

function claiming(tool: AnyTool, name: string, { options }: Turn): AnyTool {
  let guarded = tool;
  if (!isGuarded(tool)) {
    const { waitSeconds } = options;
    guarded =
      MASTRA_TOOL_MARKER in tool
        ? guardTool(tool as AnyTool & { id: string }, { name, waitSeconds })
        : guardBuiltTool(tool, name);
  }
  return copyTool(guarded, {
    hasSuspendSchema: guarded.hasSuspendSchema || maySuspend(options),
    onInputAvailable: droppingResumeData(guarded),
  });
}

/** Notes the result of a tool that neither a guard nor the gateway has claimed. */
function unclaimed(tool: AnyTool, name: string, { session }: Turn, steps: Steps): AnyTool {
  if (isGuarded(tool) || WORKING_MEMORY_TOOLS.includes(name)) return tool;
  return copyTool(tool, {
    async execute(input, context) {
      try {
        return await tool.execute?.(input, context);
      } finally {
        if (!steps.current?.isAtGateway) session.noteUnclaimed(name);
      }
    },
  });
}

function stepChanges(result: unknown): Partial<ProcessInputStepArgs> {
  if (result instanceof MessageList) return { messageList: result };
  return Array.isArray(result) ? { messages: result } : (result ?? {});
}
