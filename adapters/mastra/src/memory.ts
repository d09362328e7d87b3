// The places where a run reads and writes Mastra's memory.
import type { MastraDBMessage } from "@mastra/core/agent";
import type { MastraMemory, MemoryConfig } from "@mastra/core/memory";
import type { ProcessOutputResultArgs } from "@mastra/core/processors";
import type { RequestContext } from "@mastra/core/request-context";
import { incompatible, WardkeyError } from "./errors.js";
import { threadStore, writeMessages, writeWorkingMemory } from "./memory-write.js";
import { type AnyTool, copyTool, markGuarded } from "./tool.js";
import type { Turn } from "./turn.js";

interface Place {
  threadId?: string;
  resourceId?: string;
  memoryConfig?: MemoryConfig;
}

type Messages = { messages: MastraDBMessage[] };
type Method = (...args: never[]) => unknown;

/** One of memory's own processors. They go straight to its storage. */
interface Processor {
  id: string;
  performSemanticSearch?(query: unknown): Promise<MastraDBMessage[]>;
  persistMessages?(args: Messages): Promise<void>;
  processOutputResult?(args: Messages & Partial<ProcessOutputResultArgs>): Promise<unknown>;
}

/** The names that Mastra gives the tool which writes working memory, and does nothing else. */
export const WORKING_MEMORY_TOOLS = ["updateWorkingMemory", "setWorkingMemory"];

/** The tool for working memory needs no grant of its own, since its write wins one. */
export function readyMemoryTool(name: string, tool: AnyTool): AnyTool {
  if (!WORKING_MEMORY_TOOLS.includes(name)) return tool;
  // It reads, merges and writes, so a call that ran during another's judging would undo that one.
  let previous: Promise<unknown> = Promise.resolve();
  const execute: AnyTool["execute"] = (input, context) => {
    const result = previous.then(() => tool.execute?.(input, context));
    previous = result.catch(() => {});
    return result;
  };
  return markGuarded(copyTool(tool, { execute }));
}

/** The stores behind a run's prompt: its thread, its working memory, and the other `threads`. */
export function storesRead(memory: MastraMemory, place: Place, threads: Set<string>): string[] {
  if (!place.threadId) return [];
  const { workingMemory } = memory.getMergedThreadConfig(place.memoryConfig);
  const stores = [place.threadId, ...threads].map(threadStore);
  if (workingMemory && workingMemory.enabled !== false) stores.push(workingStore(memory, place));
  return [...new Set(stores)];
}

/**
 * The same memory, as one run sees it. The memory itself is unchanged, since other agents and the
 * host may share it. Until `turn` gives one, no model has run, and a write is the host's own.
 */
export function guardMemory(
  memory: MastraMemory,
  turn: () => Turn | undefined,
  threadsRead = new Set<string>(),
): MastraMemory {
  const call = (method: string, ...args: unknown[]) =>
    Reflect.get(memory, method).apply(memory, args);
  const save = <T>(
    messages: MastraDBMessage[],
    store: (judged: MastraDBMessage[]) => Promise<T>,
  ) => {
    const now = turn();
    return now && messages.length ? writeMessages(now, messages, store) : store(messages);
  };
  const update = (method: string) => (args: Place & { workingMemory: unknown }) => {
    const now = turn();
    const store = (workingMemory: unknown) => call(method, { ...args, workingMemory });
    if (!now) return store(args.workingMemory);
    return writeWorkingMemory(now, workingStore(memory, args), args.workingMemory, store);
  };

  const gated: Record<string, Method> = {
    saveMessages: async (args: Messages) =>
      (await save(args.messages, (messages) => call("saveMessages", { ...args, messages }))) ?? {
        messages: [],
      },
    persistMessages: (given: MastraDBMessage[]) =>
      save(given, (messages) => call("persistMessages", messages)),
    updateWorkingMemory: update("updateWorkingMemory"),
    mergeWorkingMemory: update("mergeWorkingMemory"),
    __experimental_updateWorkingMemoryVNext: update("__experimental_updateWorkingMemoryVNext"),

    async getInputProcessors(configured: Processor[] = [], context?: RequestContext) {
      const processors: Processor[] = await call("getInputProcessors", configured, context);
      if (find([...configured, ...processors], "observational-memory")) throw observational();
      const semantic = find(processors, "semantic-recall");
      if (!semantic) return processors;
      const search = methodOf(semantic, "performSemanticSearch");
      semantic.performSemanticSearch = async (query) => {
        const found = await search(query);
        for (const { threadId } of found) if (threadId) threadsRead.add(threadId);
        return found;
      };
      return processors;
    },

    async getOutputProcessors(configured?: Processor[], requestContext?: RequestContext) {
      const processors: Processor[] = await call("getOutputProcessors", configured, requestContext);
      const history = find(processors, "message-history");
      const semantic = find(processors, "semantic-recall");
      // A vector's metadata holds its text, so only what was granted may be embedded.
      const index = semantic && methodOf(semantic, "processOutputResult");
      const embed = (messages: MastraDBMessage[]) => index?.({ messages, requestContext });
      if (history) {
        const persist = methodOf(history, "persistMessages");
        history.persistMessages = (args) =>
          save(args.messages, async (messages) => {
            await embed(messages);
            await persist({ ...args, messages });
          });
        return processors.filter((processor) => processor !== semantic);
      }
      if (semantic) {
        semantic.processOutputResult = async ({ messages, messageList }) => {
          const isReadOnly = (requestContext?.get("MastraMemory") as Place)?.memoryConfig?.readOnly;
          const all = [...(messageList?.get.input.db() ?? []), ...messages];
          if (!isReadOnly) await save(all.filter(hasThread), async (judged) => embed(judged));
          return messageList ?? messages;
        };
      }
      return processors;
    },
  };

  return new Proxy(memory, {
    get(target, key) {
      // A memory has private fields, which a proxy lacks.
      const value = Reflect.get(target, key);
      if (typeof value !== "function" || key === "constructor") return value;
      return Object.hasOwn(gated, key) ? gated[key as string] : value.bind(target);
    },
    set: (target, key, value) => Reflect.set(target, key, value),
  });
}

function workingStore(memory: MastraMemory, { threadId, resourceId, memoryConfig }: Place): string {
  const { workingMemory } = memory.getMergedThreadConfig(memoryConfig);
  return workingMemory?.scope === "thread" ? threadStore(`${threadId}`) : `resource:${resourceId}`;
}

function hasThread({ threadId }: MastraDBMessage): boolean {
  return Boolean(threadId);
}

function find(processors: Processor[], id: string): Processor | undefined {
  return processors.find((processor) => processor.id === id);
}

function methodOf<K extends Exclude<keyof Processor, "id">>(processor: Processor, name: K) {
  const method = processor[name] as Method | undefined;
  if (!method) throw incompatible(`${name} of ${processor.id}`);
  return method.bind(processor) as NonNullable<Processor[K]>;
}

function observational(): WardkeyError {
  return new WardkeyError(
    "unsupported",
    "Observational memory is written outside the run, where no label follows it. " +
      "Turn it off, or give the guard `memory: false` to leave this agent's memory unguarded.",
  );
}
