// The methods of an agent that the guards wrap. Hooks and processors would not do: a call's own
// options replace them, and a hook misses the tools that a processor adds.
import { AsyncLocalStorage } from "node:async_hooks";
import { Agent, isDurableAgentLike } from "@mastra/core/agent";
import type { MastraMemory } from "@mastra/core/memory";
import type { RequestContext } from "@mastra/core/request-context";
import { Wardkey } from "wardkey-client";
import { bypass, misconfigured, missingInternal } from "./errors.js";
import { type Loop, takeOverLoop } from "./loop.js";
import { guardMemory } from "./memory/view.js";
import { checkOptions, type GuardOptions, type ModelOptions, overlay } from "./options.js";
import { currentRun, type RunOptions, startRun } from "./run.js";
import {
  isGuarded,
  mapTools,
  markGuarded,
  type Tools,
  wasBuiltFromGuarded,
} from "./tools/copies.js";
import { guardBuiltTool, guardInPlace, requireGrant } from "./tools/guards.js";
import { hostAnswer } from "./tools/hold.js";
import { joinTurn, type Turn, turns } from "./turn.js";

type Request = { requestContext?: RequestContext };
type Options = RunOptions & { toolsets?: Record<string, Tools> };
type Entry = (input: unknown, options?: Options) => unknown;
type SubAgents = Record<string, unknown>;

/** The methods by which a run starts. The others call these, and a run that does not is refused. */
const STARTS = ["generate", "stream"] as const;
const RESUMES = ["resumeGenerate", "resumeStream", "recoverResume"] as const;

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

/** Entry points that call tools outside the loop. The last is a durable agent's. */
const BYPASSES = {
  network: "network()",
  resumeNetwork: "resumeNetwork()",
  generateLegacy: "generateLegacy()",
  streamLegacy: "streamLegacy()",
  __listLLMRequestProcessors: "A durable agent",
};

interface Methods extends Record<(typeof STARTS | typeof RESUMES | typeof ANSWERS)[number], Entry> {
  getDefaultOptions(request?: Request): Options | Promise<Options>;
  getLLM(request?: Request): Promise<{ stream?(loop: Loop): unknown }>;
  getMemory(request?: Request): Promise<MastraMemory | undefined>;
  listAgents(request?: Request): SubAgents | Promise<SubAgents>;
  listTools(request?: Request): Promise<Tools>;
  // Those below are not public. Each use says what happens without it.
  wrapToolsWithHooks(tools: Tools, hooks: unknown): Tools;
  listAgentTools(request: Request): Promise<Tools>;
  __fork(): Agent;
  __getStaticAgents?(): SubAgents | undefined;
  __getOverridableFields?(): { tools: Tools | (() => unknown) };
}

/** `isInherited` marks a parent's options, which apply only where no parent's turn encloses the run. */
type Guard = { options: GuardOptions; isInherited: boolean };

const guards = new WeakMap<object, Guard>();
const modelGuards = new WeakMap<object, ModelOptions>();
const intercepted = new WeakSet<object>();
/** The agent on which one of `ANSWERS` was called. */
const answering = new AsyncLocalStorage<Agent>();

/**
 * Changes the agent, its sub-agents and its tools, so that a tool runs only if Wardkey grants that
 * call, and so that model responses are recorded as hashes. Returns the same agent.
 */
export function guard<T extends object & Pick<Agent, "id">>(
  agent: T,
  options: GuardOptions = {},
): T {
  checkOptions(options);
  if (!isGuardable(agent)) throw bypass("An agent of this kind");
  // Replacing the options would change them under every run in progress.
  if (guards.get(agent)?.isInherited === false) {
    throw misconfigured(
      "This agent has a guard already. To vary an option by request, make it a function.",
    );
  }
  const own = {
    options: { ...options, client: options.client ?? new Wardkey() },
    isInherited: false,
  };
  if (guards.has(agent)) guards.set(agent, own);
  else guardTools(agent, own);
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
  if (!isGuardable(agent)) throw bypass("An agent of this kind");
  if (modelGuards.has(agent)) throw misconfigured("This agent's model has a guard already.");
  interceptRuns(agent);
  refuseBypasses(agent);
  modelGuards.set(agent, { ...options });
  return agent;
}

/** Has each run start under the guards that the agent has by then, in whichever order they came. */
function interceptRuns(agent: Agent): void {
  if (intercepted.has(agent)) return;
  intercepted.add(agent);

  for (const method of [...STARTS, ...RESUMES]) {
    const hasMessages = method === "generate" || method === "stream";
    wrap(agent, method, (enter) => (input, options) => {
      const messages = hasMessages ? input : undefined;
      return startRun(agent, messages, options, () => enter(input, options));
    });
  }
  for (const method of ANSWERS) {
    wrap(agent, method, (answer) => (options) => answering.run(agent, answer, options));
  }

  wrap(agent, "getLLM", (getLLM) => async (request) => {
    const [outer, current] = [turns.getStore(), currentRun(agent)];
    const llm = await getLLM(request);
    const own = optionsOf(agent, outer);
    // Only the legacy methods can run a model of the older kind.
    if (!own || (!llm.stream && "__stream" in llm)) return llm;
    const stream = llm.stream?.bind(llm);
    if (!stream) throw missingInternal("An agent's guard", "getLLM().stream", "use guardTool");
    llm.stream = (loop) => {
      const run = loop._internal && current;
      if (loop._internal && !run) throw bypass("A run that starts in this way");
      const isNested = run ? run.isNested : outer !== undefined;
      const info = { ...loop, isNested, hasNoStorage: !agent.getMastraInstance() };
      // An agent that a tool starts shares that tool's turn, but not its grant.
      const turn = { ...joinTurn(outer, own, info), running: undefined };
      if (run) run.turn = turn;
      if (!isNested && answering.getStore() === agent) turn.answer = hostAnswer(loop.resumeContext);
      return stream(takeOverLoop(loop, turn, run, guards.has(agent)));
    };
    return llm;
  });

  wrap(agent, "getMemory", (getMemory) => async (request) => {
    const [outer, run] = [turns.getStore(), currentRun(agent)];
    const memory = await getMemory(request);
    const own = optionsOf(agent, outer);
    const option = own?.memory ?? outer?.options.memory;
    if (!memory || !own || option === false) return memory;
    if (run) {
      const view =
        run.memories.get(memory) ?? guardMemory(memory, option, () => run.turn, run.threads);
      run.memories.set(memory, view);
      return view;
    }
    // A supervisor's tool saves its sub-agent's messages. Outside any turn, the caller is the host.
    return outer ? guardMemory(memory, option, () => joinTurn(outer, own, { ...request })) : memory;
  });

  forEachSubAgent(agent, interceptRuns);

  // Mastra's editor runs a stored version of an agent on a fork.
  wrap(agent, "__fork", (fork) => () => {
    const copy = fork();
    const [guard, options] = [guards.get(agent), modelGuards.get(agent)];
    interceptRuns(copy);
    if (guard) guardTools(copy, guard);
    return options ? guardModel(copy, options) : copy;
  });
}

function guardTools(agent: Agent, initial: Guard): void {
  const methods = agent as unknown as Methods;
  // Checked before anything changes: an agent that is in `guards` is trusted to be fully wrapped.
  if (typeof methods.wrapToolsWithHooks !== "function") {
    throw missingInternal("guard()", "Agent.wrapToolsWithHooks", "use guardTool");
  }
  interceptRuns(agent);
  refuseBypasses(agent);
  guards.set(agent, initial);
  const options = () => (guards.get(agent) as Guard).options;

  // Inside the hooks, so that what a hook changes is judged and what it stops is never claimed.
  wrap(agent, "wrapToolsWithHooks", (wrapWithHooks) => (tools, hooks) => {
    const inner = mapTools(tools, (tool, name) =>
      isGuarded(tool) || wasBuiltFromGuarded(tool) ? tool : guardBuiltTool(tool, name),
    );
    return mapTools(wrapWithHooks(inner, hooks), markGuarded);
  });

  // Delegating has no effect of its own if the sub-agent's tools are guarded. If they cannot be, as
  // with a remote agent, or if Mastra lacks this method, a delegation is a call like any other.
  wrap(agent, "listAgentTools", (listAgentTools) => async (request) => {
    const tools = await listAgentTools(request);
    for (const [name, subAgent] of Object.entries(await methods.listAgents(request))) {
      const delegation = tools[`agent-${name}`];
      if (delegation && isGuardable(subAgent)) markGuarded(delegation);
    }
    return tools;
  });

  const own = (tools: Tools) => mapTools(tools, (tool, name) => guardInPlace(tool, name, options));
  wrap(
    agent,
    "listTools",
    (list) => async (request) => mapTools(own(await list(request)), requireGrant),
  );
  wrap(agent, "getDefaultOptions", (get) => (request) => thenIfAsync(get(request), guardToolsets));
  for (const method of [...STARTS, ...RESUMES]) {
    wrap(agent, method, (enter) => (input, given) => enter(input, given && guardToolsets(given)));
  }
  const inherit = (subAgent: Agent) => {
    if (!guards.has(subAgent)) guardTools(subAgent, { options: options(), isInherited: true });
  };
  forEachSubAgent(agent, inherit);

  // Tools and sub-agents can be called before the agent has listed them. The public way to list them
  // takes a moment, and calls the host's functions with no request, so it is the second choice.
  const subAgents = methods.__getStaticAgents?.() ?? {};
  const tools = methods.__getOverridableFields?.().tools;
  for (const subAgent of Object.values(subAgents)) if (isGuardable(subAgent)) inherit(subAgent);
  if (typeof tools === "object") own(tools);
  if (!tools) methods.listTools().catch(() => {});
  if (!methods.__getStaticAgents) (async () => methods.listAgents())().catch(() => {});
}

function guardToolsets(options: Options): Options {
  if (!options.toolsets) return options;
  const sets = Object.entries(options.toolsets).map(([name, set]) => [
    name,
    mapTools(set, requireGrant),
  ]);
  return { ...options, toolsets: Object.fromEntries(sets) };
}

/** What the agent lays over the enclosing turn. Nothing guards a `guardModel` sub-agent run alone. */
function optionsOf(agent: Agent, outer: Turn | undefined): Turn["options"] | undefined {
  const guard = guards.get(agent);
  if (!outer && !guard && !modelGuards.has(agent)) return undefined;
  return overlay(outer && guard?.isInherited ? {} : guard?.options, modelGuards.get(agent));
}

function refuseBypasses(agent: Agent): void {
  for (const [method, what] of Object.entries(BYPASSES)) {
    Object.assign(agent, { [method]: () => Promise.reject(bypass(what)) });
  }
}

/** Visits the sub-agents each time that Mastra lists them, since they may vary by request. */
function forEachSubAgent(agent: Agent, visit: (subAgent: Agent) => void): void {
  const visitAll = (subAgents: SubAgents) => {
    for (const subAgent of Object.values(subAgents)) if (isGuardable(subAgent)) visit(subAgent);
    return subAgents;
  };
  wrap(agent, "listAgents", (list) => (request) => thenIfAsync(list(request), visitAll));
}

function isGuardable(agent: unknown): agent is Agent {
  return agent instanceof Agent && !isDurableAgentLike(agent);
}

/** A method that this version of Mastra lacks is no way into the agent, and needs no wrapper. */
function wrap<K extends keyof Methods>(
  agent: Agent,
  name: K,
  by: (inner: Methods[K]) => Methods[K],
) {
  const methods = agent as unknown as Methods;
  if (methods[name]) methods[name] = by(methods[name].bind(agent) as Methods[K]);
}

function thenIfAsync<T>(value: T | Promise<T>, change: (value: T) => T): T | Promise<T> {
  return value instanceof Promise ? value.then(change) : change(value);
}
