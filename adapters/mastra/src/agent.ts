import { Agent, isDurableAgentLike, MessageList } from "@mastra/core/agent";
import type { ProcessInputStepArgs, Processor } from "@mastra/core/processors";
import type { RequestContext } from "@mastra/core/request-context";
import { MASTRA_TOOL_MARKER } from "@mastra/core/tools";
import { Wardkey } from "./client.js";
import { WardkeyError } from "./errors.js";
import { modelRecorder } from "./model.js";
import { Steps } from "./step.js";
import {
  type AnyTool,
  copyTool,
  guardBuiltTool,
  guardTool,
  isGuarded,
  markGuarded,
  requireGrant,
  unsupported,
  wasBuiltFromGuarded,
} from "./tool.js";
import {
  checkOptions,
  type GuardOptions,
  joinTurn,
  type ModelOptions,
  maySuspend,
  type RunInfo,
  type Turn,
  turns,
} from "./turn.js";

type Tools = Record<string, AnyTool>;
type Request = { requestContext?: RequestContext };

/**
 * The methods of an agent that the guard wraps. Hooks and processors would not do: a call's own
 * options replace them, and a hook misses the tools that a processor adds.
 */
interface Seams {
  getLLM(request?: Request): Promise<{ stream?(loop: Loop): unknown }>;
  listAgents(request?: Request): Record<string, unknown> | Promise<Record<string, unknown>>;
  listAgentTools(request: Request): Promise<Tools>;
  listTools(request?: Request): Promise<Tools>;
  listToolsets(request: { toolsets?: Record<string, Tools> }): Promise<Tools>;
  wrapToolsWithHooks(tools: Tools, hooks: unknown): Tools;
  __getStaticAgents(): Record<string, unknown> | undefined;
  __fork(): Agent;
}

const SEAMS: (keyof Seams)[] = [
  "getLLM",
  "listAgents",
  "listAgentTools",
  "listTools",
  "listToolsets",
  "wrapToolsWithHooks",
  "__getStaticAgents",
  "__fork",
];

/** What Mastra starts its loop with, after all defaults and per-call options are merged. */
interface Loop extends RunInfo {
  tools?: Tools;
  llmRequestInputProcessors?: Processor[];
  options?: { prepareStep?: (step: ProcessInputStepArgs) => unknown };
  _internal?: { backgroundTaskManager?: unknown };
}

/** Entry points that call tools outside that loop. The last is a durable agent's. */
const BYPASSES = {
  network: "network()",
  resumeNetwork: "resumeNetwork()",
  generateLegacy: "generateLegacy()",
  streamLegacy: "streamLegacy()",
  __listLLMRequestProcessors: "A durable agent",
};

interface Guard {
  options: GuardOptions;
  /** A parent's options, which apply only where no parent's turn encloses the run. */
  inherited: boolean;
}

const guards = new WeakMap<object, Guard>();
const modelGuards = new WeakMap<object, ModelOptions>();

/**
 * Changes the agent, and its sub-agents, so that a tool runs only if Wardkey grants that call, and
 * so that model responses are recorded as hashes. Returns the same agent.
 */
export function guard<T extends object & Pick<Agent, "id">>(
  agent: T,
  options: GuardOptions = {},
): T {
  checkOptions(options);
  if (!isGuardable(agent)) throw unsupported("An agent of this kind");
  const earlier = guards.get(agent);
  if (earlier && !earlier.inherited) {
    // Replacing the options would change them under every run in progress.
    throw new WardkeyError(
      "misconfigured",
      "This agent has a guard already. To vary an option by request, make it a function.",
    );
  }
  const own = {
    options: { ...options, client: options.client ?? new Wardkey() },
    inherited: false,
  };
  if (earlier) guards.set(agent, own);
  else install(agent, own);
  return agent;
}

/**
 * Changes the agent so that its model calls name their session to the gateway, or else run a
 * pipeline, and so that the events of either reach the caller. Returns the same agent.
 */
export function guardModel<T extends object & Pick<Agent, "id">>(
  agent: T,
  options: ModelOptions = {},
): T {
  checkOptions(options);
  if (!isGuardable(agent)) throw unsupported("An agent of this kind");
  if (modelGuards.has(agent)) {
    throw new WardkeyError("misconfigured", "This agent's model has a guard already.");
  }
  interceptRuns(agent, seamsOf(agent));
  // An unset option must not hide the one that `guard` was given.
  const given = Object.entries(options).filter(([, value]) => value !== undefined);
  modelGuards.set(agent, Object.fromEntries(given));
  return agent;
}

/** Has each run start under the guards that the agent has by then, in whichever order they came. */
function interceptRuns(agent: Agent, seams: Seams): void {
  if (guards.has(agent) || modelGuards.has(agent)) return;

  wrap(seams, "getLLM", (getLLM) => async (request) => {
    const outer = turns.getStore();
    const llm = await getLLM(request);
    const stream = llm.stream?.bind(llm);
    if (!stream) {
      // Only the legacy methods, which are refused, can run a model of the older kind.
      if ("__stream" in llm) return llm;
      throw incompatible("getLLM().stream");
    }
    const guard = guards.get(agent);
    const own = { ...(outer && guard?.inherited ? {} : guard?.options), ...modelGuards.get(agent) };
    llm.stream = (loop) => {
      const run = { ...loop, hasNoStorage: !agent.getMastraInstance() };
      const turn = joinTurn(outer, own, run);
      const steps = new Steps(turn);
      if (!guard) return stream(watchSteps(loop, steps));
      // An agent that a tool starts shares that tool's turn, but not its grant.
      return stream(guardLoop(watchSteps(loop, steps), { ...turn, running: undefined }, steps));
    };
    return llm;
  });

  // Mastra's editor runs a stored version of an agent on a fork.
  wrap(seams, "__fork", (fork) => () => {
    const copy = fork();
    const [guard, options] = [guards.get(agent), modelGuards.get(agent)];
    if (guard) install(copy, guard);
    return options ? guardModel(copy, options) : copy;
  });

  for (const [method, what] of Object.entries(BYPASSES)) {
    Object.assign(agent, { [method]: () => Promise.reject(unsupported(what)) });
  }
}

function install(agent: Agent, initial: Guard): void {
  // Checked before anything changes: an agent that is in `guards` is trusted to be fully wrapped.
  const seams = seamsOf(agent);
  interceptRuns(agent, seams);
  guards.set(agent, initial);
  const current = () => guards.get(agent) as Guard;
  const inherit = (subAgents: Record<string, unknown>) => {
    for (const subAgent of Object.values(subAgents)) {
      if (!isGuardable(subAgent) || guards.has(subAgent)) continue;
      install(subAgent, { options: current().options, inherited: true });
    }
    return subAgents;
  };

  // Inside the hooks, so that what a hook changes is judged and what it stops is never claimed.
  wrap(seams, "wrapToolsWithHooks", (wrapWithHooks) => (tools, hooks) => {
    const inner = mapTools(tools, (name, tool) =>
      isGuarded(tool) || wasBuiltFromGuarded(tool) ? tool : guardBuiltTool(name, tool),
    );
    return mapTools(wrapWithHooks(inner, hooks), (_, tool) => markGuarded(tool));
  });

  // Delegating has no effect of its own if the sub-agent's tools are guarded. If they cannot be,
  // as with a remote agent, the delegation stays a call like any other.
  wrap(seams, "listAgentTools", (listAgentTools) => async (request) => {
    const tools = await listAgentTools(request);
    for (const [name, subAgent] of Object.entries(await seams.listAgents(request))) {
      const delegation = tools[`agent-${name}`];
      if (delegation && isGuardable(subAgent)) markGuarded(delegation);
    }
    return tools;
  });

  wrap(seams, "listAgents", (listAgents) => (request) => {
    const subAgents = listAgents(request);
    return subAgents instanceof Promise ? subAgents.then(inherit) : inherit(subAgents);
  });

  const gate = (tools: Tools) => mapTools(tools, (_, tool) => requireGrant(tool));
  wrap(seams, "listTools", (listTools) => async (request) => gate(await listTools(request)));
  wrap(seams, "listToolsets", (listToolsets) => (request) => {
    const sets = Object.entries(request.toolsets ?? {}).map(([name, set]) => [name, gate(set)]);
    return listToolsets({ ...request, toolsets: Object.fromEntries(sets) });
  });

  inherit(seams.__getStaticAgents() ?? {});
}

/** Takes over each step's model, once the last processor has chosen it. */
function watchSteps(loop: Loop, steps: Steps): Loop {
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

/** Guards the tools that a resumed call finds, and each step's after the last processor. */
function guardLoop(loop: Loop, turn: Turn, steps: Steps): Loop {
  const entered = new WeakSet<object>();
  const enter = (name: string, tool: AnyTool): AnyTool => {
    if (!tool?.execute || entered.has(tool.execute)) return tool;
    const inner = guardOnce(name, tool, turn);
    const execute: AnyTool["execute"] = (input, context) => {
      // A processor's wrapper enters twice, and the second entry must keep the first one's grant.
      const outer = turns.getStore();
      const isReentry = outer?.options === turn.options;
      return turns.run(isReentry ? outer : turn, () => inner.execute?.(input, context));
    };
    entered.add(execute);
    const hasSuspendSchema = inner.hasSuspendSchema || maySuspend(turn.options);
    // Mastra reads the arguments next, and would prefer a `resumeData` in them to the host's.
    const onInputAvailable: AnyTool["onInputAvailable"] = (event) => {
      delete event.input?.resumeData;
      return inner.onInputAvailable?.(event);
    };
    return copyTool(inner, { execute, hasSuspendSchema, onInputAvailable });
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
    llmRequestInputProcessors: [
      ...(loop.llmRequestInputProcessors ?? []),
      modelRecorder(turn, steps),
    ],
    // A worker that takes a background task up runs the bare tool, outside this loop.
    _internal: { ...loop._internal, backgroundTaskManager: undefined },
  };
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

function isGuardable(agent: unknown): agent is Agent {
  return agent instanceof Agent && !isDurableAgentLike(agent);
}

function mapTools(tools: Tools, change: (name: string, tool: AnyTool) => AnyTool): Tools {
  return Object.fromEntries(
    Object.entries(tools).map(([name, tool]) => [name, change(name, tool)]),
  );
}

function seamsOf(agent: Agent): Seams {
  for (const method of [...SEAMS, ...Object.keys(BYPASSES)]) {
    if (typeof Reflect.get(agent, method) !== "function") throw incompatible(method);
  }
  return agent as unknown as Seams;
}

function incompatible(method: string): WardkeyError {
  return new WardkeyError(
    "unsupported",
    `The guard needs Agent.${method}, which this @mastra/core lacks. Install @mastra/core 1.85.`,
  );
}

function wrap<K extends keyof Seams>(seams: Seams, method: K, by: (inner: Seams[K]) => Seams[K]) {
  seams[method] = by(seams[method].bind(seams) as Seams[K]);
}
