// The places where a run reads and writes Mastra's memory.
import type { MastraDBMessage } from "@mastra/core/agent";
import type { MastraMemory, MemoryConfig } from "@mastra/core/memory";
import type { ProcessOutputResultArgs } from "@mastra/core/processors";
import type { RequestContext } from "@mastra/core/request-context";
import { WardkeyError } from "wardkey-client";
import { missingInternal } from "../errors.js";
import type { GuardOptions } from "../options.js";
import {
  type AnyTool,
  announceGuard,
  copyTool,
  type Execute,
  mapTools,
  markGuarded,
} from "../tools/copies.js";
import type { Turn } from "../turn.js";
import { guardObserver, OBSERVER, placeOf, sharesObservations } from "./observations.js";
import { writeMessages, writeWorkingMemory } from "./write.js";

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

/** The processors of Observational Memory that have a guard. */
const observers = new WeakSet<Processor>();

/** The stores behind a run's prompt: its thread, the other `threads`, and what its resource shares. */
export function storesRead(memory: MastraMemory, place: Place, threads: Set<string>): string[] {
  const config = memory.getMergedThreadConfig(place.memoryConfig);
  const stores = [place.threadId, ...threads].map((id) => `thread:${id}`);
  if (config.workingMemory && config.workingMemory.enabled !== false)
    stores.push(workingStore(memory, place));
  if (sharesObservations(config)) stores.push(`resource:${place.resourceId}`);
  return [...new Set(stores)];
}

/**
 * The same memory, as one run sees it. The memory itself is unchanged, since other agents and the
 * host may share it. Until `turn` gives one, no model has run, and a write is the host's own.
 */
export function guardMemory(
  memory: MastraMemory,
  option: GuardOptions["memory"],
  turn: () => Turn | undefined,
  threadsRead = new Set<string>(),
): MastraMemory {
  const call = (method: string, ...args: unknown[]) =>
    Reflect.get(memory, method).apply(memory, args);
  /** The stores that observations of this run's messages go to. */
  let observedInto: string[] = [];
  const save = async <T>(
    messages: MastraDBMessage[],
    store: (judged: MastraDBMessage[]) => Promise<T>,
  ) => {
    const now = turn();
    if (!now || !messages.length) return { stored: await store(messages) };
    return writeMessages(now, messages, observedInto, store);
  };
  const listProcessors = async (
    method: string,
    configured: Processor[] = [],
    context?: RequestContext,
  ) => {
    const processors: Processor[] = await call(method, configured, context);
    const observer = find(processors, OBSERVER);
    // Mastra may hand a processor back that this memory gave it earlier.
    const listed = find(configured, OBSERVER);
    if (listed && !observers.has(listed)) throw unguardable("among the agent's own processors");
    if (observer) {
      const { thread, resourceId, memoryConfig } = placeOf(context) ?? {};
      const config = memory.getMergedThreadConfig(memoryConfig);
      // It stores messages as they are, and a subconscious shares them beyond any known store.
      if (option) throw unguardable("with `memory.pipeline`");
      if (Object(config.observationalMemory).experimental_subconscious)
        throw unguardable("with a subconscious");
      const isShared = sharesObservations(config);
      if (thread)
        observedInto = [`thread:${thread.id}`, ...(isShared ? [`resource:${resourceId}`] : [])];
      guardObserver(observer, save);
      observers.add(observer);
    }
    return processors;
  };
  const update = (method: string) => (args: Place & { workingMemory: unknown }) => {
    const now = turn();
    const store = (workingMemory: unknown) => call(method, { ...args, workingMemory });
    if (!now) return store(args.workingMemory);
    return writeWorkingMemory(now, workingStore(memory, args), args.workingMemory, store);
  };

  const gated: Record<string, Method> = {
    async saveMessages(args: Messages) {
      const saved = await save(args.messages, (messages) =>
        call("saveMessages", { ...args, messages }),
      );
      return saved?.stored ?? { messages: [] };
    },
    async persistMessages(given: MastraDBMessage[]) {
      await save(given, (messages) => call("persistMessages", messages));
    },
    listTools: (config?: MemoryConfig) => mapTools(call("listTools", config), readyMemoryTool),
    updateWorkingMemory: update("updateWorkingMemory"),
    mergeWorkingMemory: update("mergeWorkingMemory"),
    __experimental_updateWorkingMemoryVNext: update("__experimental_updateWorkingMemoryVNext"),

    getErrorProcessors: (configured?: Processor[], context?: RequestContext) =>
      listProcessors("getErrorProcessors", configured, context),

    async getInputProcessors(configured?: Processor[], context?: RequestContext) {
      const processors = await listProcessors("getInputProcessors", configured, context);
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
      const processors = await listProcessors("getOutputProcessors", configured, requestContext);
      const history = find(processors, "message-history");
      const semantic = find(processors, "semantic-recall");
      // A vector's metadata holds its text, so only what was granted may be embedded.
      const index = semantic && methodOf(semantic, "processOutputResult");
      const embed = (messages: MastraDBMessage[]) => index?.({ messages, requestContext });
      if (history) {
        const persist = methodOf(history, "persistMessages");
        history.persistMessages = async (args) => {
          await save(args.messages, async (messages) => {
            await embed(messages);
            await persist({ ...args, messages });
          });
        };
        return processors.filter((processor) => processor !== semantic);
      }
      if (semantic) {
        semantic.processOutputResult = async ({ messages, messageList }) => {
          const isReadOnly = placeOf(requestContext)?.memoryConfig?.readOnly;
          const all = [...(messageList?.get.input.db() ?? []), ...messages];
          if (!isReadOnly)
            await save(
              all.filter(({ threadId }) => threadId),
              async (judged) => embed(judged),
            );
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

/** The tool for working memory needs no grant of its own, since its write wins one. */
function readyMemoryTool(tool: AnyTool, name: string): AnyTool {
  if (!WORKING_MEMORY_TOOLS.includes(name)) return tool;
  // It reads, merges and writes, so a call that ran during another's judging would undo that one.
  let previous: Promise<unknown> = Promise.resolve();
  const execute: Execute = (input, context) => {
    const result = previous.then(() => tool.execute?.(input, context));
    previous = result.catch(() => {});
    return result;
  };
  return announceGuard(markGuarded(copyTool(tool, { execute })));
}

function workingStore(memory: MastraMemory, { threadId, resourceId, memoryConfig }: Place): string {
  const { workingMemory } = memory.getMergedThreadConfig(memoryConfig);
  return workingMemory?.scope === "thread" ? `thread:${threadId}` : `resource:${resourceId}`;
}

function find(processors: Processor[], id: string): Processor | undefined {
  return processors.find((processor) => processor.id === id);
}

function methodOf<K extends Exclude<keyof Processor, "id">>(processor: Processor, name: K) {
  const method = processor[name] as Method | undefined;
  if (!method)
    throw missingInternal("Guarded memory", `${name} of ${processor.id}`, "pass `memory: false`");
  return method.bind(processor) as NonNullable<Processor[K]>;
}

function unguardable(how: string): WardkeyError {
  return new WardkeyError(
    "unsupported",
    `Observational Memory cannot be guarded ${how}. Use it without that, through Memory's option ` +
      "`observationalMemory`, or give the guard `memory: false`.",
  );
}
