import { AsyncLocalStorage } from "node:async_hooks";
import { Agent, isDurableAgentLike, type MessageList } from "@mastra/core/agent";
import type { MastraMemory } from "@mastra/core/memory";
import type { RequestContext } from "@mastra/core/request-context";
import { Wardkey } from "./client.js";
import { userWords } from "./conversation.js";
import { incompatible, WardkeyError } from "./errors.js";
import { hostAnswer } from "./hold.js";
import { briefLoop, guardLoop, type Loop, shareTurn, watchSteps } from "./loop.js";
import { guardMemory, readyMemoryTool } from "./memory.js";
import { currentRun, startRun } from "./run.js";
import { Steps } from "./step.js";
import {
  guardBuiltTool,
  isGuarded,
  mapTools,
  markGuarded,
  requireGrant,
  type Tools,
  unsupported,
  wasBuiltFromGuarded,
} from "./tool.js";
import {
  checkOptions,
  type GuardOptions,
  joinTurn,
  type ModelOptions,
  type Turn,
  turns,
} from "./turn.js";

type Request = { requestContext?: RequestContext };
type Entry = (input: unknown, options?: object) => unknown;

/** The methods by which a run starts. The others, such as `approveToolCall`, call these. */
const ENTRIES = ["generate", "stream", "resumeGenerate", "resumeStream", "recoverResume"] as const;

/**
 * The methods by which a host passes on a person's answer. Resume data alone is none: Mastra resumes a
 * sub-agent or a workflow with whatever a supervisor's model wrote.
 */
const ANSWERS = [
  "approveToolCall",
  "approveToolCallGenerate",
  "declineToolCall",
  "declineToolCallGenerate",
  "sendToolApproval",
] as const;

/**
 * The methods of an agent that the guard wraps. Hooks and processors would not do: a call's own
 * options replace them, and a hook misses the tools that a processor adds.
 */
interface Seams extends Record<(typeof ENTRIES | typeof ANSWERS)[number], Entry> {
  getMemory(request?: Request): Promise<MastraMemory | undefined>;
  listMemoryTools(request: Request): Promise<Tools>;
  __runInputProcessors(request: { messageList: MessageList }): unknown;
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
  ...ENTRIES,
  ...ANSWERS,
  "getMemory",
  "listMemoryTools",
  "__runInputProcessors",
  "getLLM",
  "listAgents",
  "listAgentTools",
  "listTools",
  "listToolsets",
  "wrapToolsWithHooks",
  "__getStaticAgents",
  "__fork",
];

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
const intercepted = new WeakSet<object>();
/** The agent on which one of `ANSWERS` was called. */
const answering = new AsyncLocalStorage<Agent>();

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
 * Changes the agent, and its sub-agents, so that model calls name their session to the gateway, or else run a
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
  refuseBypasses(agent);
  // An unset option must not hide the one that `guard` was given.
  const given = Object.entries(options).filter(([, value]) => value !== undefined);
  modelGuards.set(agent, Object.fromEntries(given));
  return agent;
}

/** Has each run start under the guards that the agent has by then, in whichever order they came. */
function interceptRuns(agent: Agent, seams: Seams): void {
  if (intercepted.has(agent)) return;
  intercepted.add(agent);

  for (const entry of ENTRIES) {
    wrap(
      seams,
      entry,
      (enter) => (input, options) => startRun(agent, options, () => enter(input, options)),
    );
  }

  for (const method of ANSWERS) {
    wrap(seams, method, (answer) => (options) => answering.run(agent, answer, options));
  }

  wrap(seams, "__runInputProcessors", (runProcessors) => (request) => {
    const run = currentRun(agent);
    if (run) run.words ??= userWords(request.messageList.get.input.db());
    return runProcessors(request);
  });

  wrap(seams, "getLLM", (getLLM) => async (request) => {
    const [outer, current] = [turns.getStore(), currentRun(agent)];
    const llm = await getLLM(request);
    const own = optionsOf(agent, outer);
    if (!own) return llm;
    const stream = llm.stream?.bind(llm);
    if (!stream) {
      // Only the legacy methods can run a model of the older kind.
      if ("__stream" in llm) return llm;
      throw incompatible("Agent.getLLM().stream");
    }
    llm.stream = (given) => {
      const run = given._internal && current;
      if (given._internal && !run) throw unsupported("A run that starts in this way");
      const isNested = run ? run.isNested : outer !== undefined;
      const info = { ...given, isNested, hasNoStorage: !agent.getMastraInstance() };
      // An agent that a tool starts shares that tool's turn, but not its grant.
      const turn = { ...joinTurn(outer, own, info), running: undefined };
      if (run) run.turn = turn;
      if (!isNested && answering.getStore() === agent) {
        turn.answer = hostAnswer(given.resumeContext?.resumeData, given.resumeContext?.snapshot);
      }
      const steps = new Steps(turn);
      const loop = watchSteps(run ? briefLoop(given, run, turn) : given, steps);
      return stream((guards.has(agent) ? guardLoop : shareTurn)(loop, turn, steps));
    };
    return llm;
  });

  wrap(seams, "getMemory", (getMemory) => async (request) => {
    const [outer, run] = [turns.getStore(), currentRun(agent)];
    const memory = await getMemory(request);
    if (!memory || !guardsMemory(agent, outer)) return memory;
    if (run) {
      const view = run.memories.get(memory) ?? guardMemory(memory, () => run.turn, run.threads);
      run.memories.set(memory, view);
      return view;
    }
    // A supervisor's tool saves its sub-agent's messages. Outside any turn, the caller is the host.
    const own = optionsOf(agent, outer) ?? {};
    return outer ? guardMemory(memory, () => joinTurn(outer, own, { ...request })) : memory;
  });

  wrap(seams, "listMemoryTools", (listMemoryTools) => async (request) => {
    const tools = await listMemoryTools(request);
    return guardsMemory(agent, turns.getStore()) ? mapTools(tools, readyMemoryTool) : tools;
  });

  forEachSubAgent(seams, (subAgent) => interceptRuns(subAgent, seamsOf(subAgent)));

  // Mastra's editor runs a stored version of an agent on a fork.
  wrap(seams, "__fork", (fork) => () => {
    const copy = fork();
    const [guard, options] = [guards.get(agent), modelGuards.get(agent)];
    interceptRuns(copy, seamsOf(copy));
    if (guard) install(copy, guard);
    return options ? guardModel(copy, options) : copy;
  });
}

/** What the agent lays over the enclosing turn. Nothing guards a `guardModel` sub-agent run alone. */
function optionsOf(agent: Agent, outer: Turn | undefined): Turn["options"] | undefined {
  const guard = guards.get(agent);
  if (!outer && !guard && !modelGuards.has(agent)) return undefined;
  return { ...(outer && guard?.inherited ? {} : guard?.options), ...modelGuards.get(agent) };
}

function guardsMemory(agent: Agent, outer: Turn | undefined): boolean {
  const own = optionsOf(agent, outer);
  return own !== undefined && (own.memory ?? outer?.options.memory) !== false;
}

function refuseBypasses(agent: Agent): void {
  for (const [method, what] of Object.entries(BYPASSES)) {
    Object.assign(agent, { [method]: () => Promise.reject(unsupported(what)) });
  }
}

/** Visits the sub-agents each time that Mastra lists them, since they may vary by request. */
function forEachSubAgent(seams: Seams, visit: (subAgent: Agent) => void): void {
  const visitAll = (subAgents: Record<string, unknown>) => {
    for (const subAgent of Object.values(subAgents)) if (isGuardable(subAgent)) visit(subAgent);
    return subAgents;
  };
  wrap(seams, "listAgents", (listAgents) => (request) => {
    const subAgents = listAgents(request);
    return subAgents instanceof Promise ? subAgents.then(visitAll) : visitAll(subAgents);
  });
}

function install(agent: Agent, initial: Guard): void {
  // Checked before anything changes: an agent that is in `guards` is trusted to be fully wrapped.
  const seams = seamsOf(agent);
  interceptRuns(agent, seams);
  refuseBypasses(agent);
  guards.set(agent, initial);
  const current = () => guards.get(agent) as Guard;
  const inherit = (subAgent: Agent) => {
    if (!guards.has(subAgent)) install(subAgent, { options: current().options, inherited: true });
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

  forEachSubAgent(seams, inherit);

  const gate = (tools: Tools) => mapTools(tools, (_, tool) => requireGrant(tool));
  wrap(seams, "listTools", (listTools) => async (request) => gate(await listTools(request)));
  wrap(seams, "listToolsets", (listToolsets) => (request) => {
    const sets = Object.entries(request.toolsets ?? {}).map(([name, set]) => [name, gate(set)]);
    return listToolsets({ ...request, toolsets: Object.fromEntries(sets) });
  });

  Object.values(seams.__getStaticAgents() ?? {})
    .filter(isGuardable)
    .forEach(inherit);
}

function isGuardable(agent: unknown): agent is Agent {
  return agent instanceof Agent && !isDurableAgentLike(agent);
}

function seamsOf(agent: Agent): Seams {
  for (const method of [...SEAMS, ...Object.keys(BYPASSES)]) {
    if (typeof Reflect.get(agent, method) !== "function") throw incompatible(`Agent.${method}`);
  }
  return agent as unknown as Seams;
}

function wrap<K extends keyof Seams>(seams: Seams, method: K, by: (inner: Seams[K]) => Seams[K]) {
  seams[method] = by(seams[method].bind(seams) as Seams[K]);
}
