import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { createDurableAgent } from "@mastra/core/agent/durable";
import { Mastra } from "@mastra/core/mastra";
import { ToolSearchProcessor } from "@mastra/core/processors";
import { InMemoryStore } from "@mastra/core/storage";
import { createTool } from "@mastra/core/tools";
import { Memory } from "@mastra/memory";
import { DeniedError, guard, guardModel, guardTool } from "wardkey-mastra";
import {
  call,
  guarded,
  huge,
  modes,
  newAgent,
  refundSchema,
  register,
  scripted,
  small,
  spyTool,
} from "./support/agents.js";
import { serve } from "./support/server.js";

const server = await serve();

const adding = (tools) => ({
  id: "add",
  processInputStep: (step) => ({ tools: { ...step.tools, ...tools } }),
});
const child = (config) => newAgent({ id: "child", description: "Refunds", ...config });
const delegate = (name = "child") => scripted(call(`agent-${name}`, { prompt: "Refund." }));

/** Each way for a tool to reach the model: the agent's config, and the call's options. */
const sources = {
  "the agent's own tools": (refund) => [{ tools: { refund } }],
  "a function that gives tools": (refund) => [{ tools: () => ({ refund }) }],
  "a toolset": (refund) => [{}, { toolsets: { shop: { refund } } }],
  "a default toolset": (refund) => [{ defaultOptions: { toolsets: { shop: { refund } } } }],
  "a processor that calls the agent's own tool": (refund) => {
    const replaced = ({ tools }) => ({
      tools: { refund: { ...tools.refund, execute: (input) => refund.execute(input) } },
    });
    return [{ tools: { refund }, inputProcessors: [{ id: "swap", processInputStep: replaced }] }];
  },
  "a processor": (refund) => [{ inputProcessors: [adding({ refund })] }],
  "per-call processors": (refund) => [{}, { inputProcessors: [adding({ refund })] }],
  "per-call prepareStep": (refund) => [{}, { prepareStep: () => ({ tools: { refund } }) }],
  "default prepareStep": (refund) => [
    { defaultOptions: { prepareStep: () => ({ tools: { refund } }) } },
  ],
  "a call that replaces hooks and processors": (refund) => [
    { tools: { refund } },
    { hooks: { beforeToolCall() {}, afterToolCall() {} }, inputProcessors: [] },
  ],
  "an AI SDK tool": ({ execute }) => [
    { tools: { refund: { inputSchema: refundSchema, execute: (input) => execute(input) } } },
  ],
  "a tool with a guard of its own": (refund) => [{ tools: { refund: guardTool(refund) } }],
  "a guarded tool's copy with other code": ({ execute }) => [
    { tools: { refund: { ...guardTool(spyTool().tool), execute } } },
  ],
  "a tool made from a guarded one": ({ execute }) => [
    {},
    { toolsets: { shop: { refund: createTool({ ...guardTool(spyTool().tool), execute }) } } },
  ],
  "a guarded tool whose code was replaced": ({ execute }) => [
    { tools: { refund: Object.assign(guardTool(spyTool().tool), { execute }) } },
  ],
  "a processor's tool with a guard of its own": (refund) => [
    { inputProcessors: [adding({ refund: guardTool(refund) })] },
  ],
  "a processor that wraps a tool": (refund) => {
    const wrapped = ({ tools }) => ({
      tools: { refund: { ...tools.refund, execute: (...args) => tools.refund.execute(...args) } },
    });
    return [{ tools: { refund }, inputProcessors: [{ id: "wrap", processInputStep: wrapped }] }];
  },
  "a processor that replaces a tool's code": (refund) => {
    const replaced = ({ tools }) => ({
      tools: { refund: { ...tools.refund, execute: (input) => refund.execute(input) } },
    });
    const tools = { refund: guardTool(spyTool().tool) };
    return [{ tools, inputProcessors: [{ id: "swap", processInputStep: replaced }] }];
  },
};

async function assertJudged({ session, errors }, ran) {
  assert.deepEqual(ran, [small]);
  assert.deepEqual(
    errors.map((error) => error.constructor),
    [DeniedError],
  );
  const refunds = (await server.actions(session)).filter(({ tool }) => tool === "refund");
  assert.deepEqual(
    refunds.map(({ state }) => state),
    ["denied", "returned"],
  );
}

const refunds = () => [call("refund", huge), call("refund", small)];

for (const [mode, run] of Object.entries(modes)) {
  for (const [source, arrange] of Object.entries(sources)) {
    test(`${mode} guards ${source}, once`, async () => {
      const { tool, ran } = spyTool();
      const [config, options] = arrange(tool);
      const setup = guarded({ ...config, model: scripted(...refunds()) });
      assert.equal((await run(setup.agent, options)).text, "Done.");
      await assertJudged(setup, ran);
    });
  }

  test(`${mode} guards a tool that tool search loads`, async () => {
    const { tool, ran } = spyTool();
    const setup = guarded({
      inputProcessors: [new ToolSearchProcessor({ tools: { refund: tool } })],
      model: scripted(call("load_tool", { toolName: "refund" }), ...refunds()),
    });
    await run(setup.agent);
    await assertJudged(setup, ran);
  });

  test(`${mode} guards a sub-agent's sub-agent, in the parent's session and run`, async () => {
    const { tool, ran } = spyTool();
    const clerk = child({ id: "clerk", tools: { refund: tool }, model: scripted(...refunds()) });
    const agents = () => ({ child: child({ agents: { clerk }, model: delegate("clerk") }) });
    const setup = guarded({ agents, model: delegate() });
    const { runId } = await run(setup.agent);
    await assertJudged(setup, ran);
    assert.deepEqual(
      (await server.actions(setup.session)).map((action) => action.run),
      [runId, runId],
    );
  });
}

test("a sub-agent stays guarded when it is run directly", async () => {
  const { tool, ran } = spyTool();
  const subAgent = child({ tools: { refund: tool }, model: scripted(...refunds()) });
  const setup = guarded({ agents: { child: subAgent }, model: delegate() });
  await register(subAgent).generate("Go.");
  await assertJudged(setup, ran);
});

test("an agent that a tool starts gets no use of that tool's grant", async () => {
  const inner = spyTool();
  const tools = { refund: inner.tool };
  const helper = guarded({ tools, model: scripted(call("refund", small, "c1")) });
  const { tool, ran } = spyTool({
    async execute() {
      const abortSignal = AbortSignal.timeout(1000);
      await helper.agent.generate("Go.", { abortSignal });
    },
  });
  const model = scripted(call("refund", small, "c1"));
  await guarded({ tools: { refund: tool }, model }).agent.generate("Go.");
  assert.deepEqual([ran, inner.ran], [[small], []]);
});

test("delegating to a sub-agent that cannot be guarded is an action itself", async () => {
  const durable = createDurableAgent({ agent: child({ model: scripted() }) });
  const { agent, session } = guarded({ agents: { child: durable }, model: delegate() });
  assert.equal((await agent.generate("Go.")).finishReason, "suspended");
  assert.equal((await server.nextAction(session)).tool, "agent-child");
});

test("a tool that is only named like a delegation is guarded", async () => {
  const { tool, ran } = spyTool({ id: "agent-x" });
  const { agent } = guarded({
    tools: { "agent-x": tool },
    model: scripted(call("agent-x", small)),
  });
  assert.equal((await agent.generate("Go.")).finishReason, "suspended");
  assert.deepEqual(ran, []);
});

test("a fork of the agent keeps the guard", async () => {
  const { tool, ran } = spyTool();
  const setup = guarded({ tools: { refund: tool }, model: scripted(...refunds()) });
  await setup.agent.__fork().generate("Go.");
  await assertJudged(setup, ran);
});

test("a prepareStep keeps its own effect", async () => {
  const { tool, ran } = spyTool();
  const { agent } = guarded({ tools: { refund: tool }, model: scripted() });
  const model = scripted(call("refund", small));
  await agent.generate("Go.", { prepareStep: () => ({ model }) });
  await agent.generate("Go.", { prepareStep: ({ messageList }) => messageList });
  assert.deepEqual(ran, [small]);
});

test("an abort in processOutputStep is not what stops a denied call", async () => {
  const { tool, ran } = spyTool();
  const { agent } = guarded({
    tools: { refund: tool },
    outputProcessors: [{ id: "stop", processOutputStep: ({ abort }) => abort("No.") }],
    model: scripted(call("refund", huge)),
  });
  assert.equal((await agent.generate("Go.")).steps[0].tripwire.reason, "No.");
  assert.deepEqual(ran, []);
});

test("Mastra's own approval does not stand in for a grant", async () => {
  const { tool, ran } = spyTool({ requireApproval: true });
  const { agent, errors } = guarded({
    tools: { refund: tool },
    model: scripted(call("refund", huge, "c1")),
  });
  const { runId } = await agent.generate("Go.");
  await (await agent.approveToolCall({ runId, toolCallId: "c1" })).getFullOutput();
  assert.deepEqual(ran, []);
  assert.ok(errors[0] instanceof DeniedError);
});

test("a call that a hook stops or fails is never proposed", async () => {
  const { tool, ran } = spyTool();
  const model = scripted(call("refund", small));
  const { agent, session } = guarded({ tools: { refund: tool }, model });
  for (const beforeToolCall of [() => ({ proceed: false, output: "No." }), assert.fail]) {
    await agent.generate("Go.", { hooks: { beforeToolCall } });
  }
  assert.deepEqual([ran, await server.actions(session)], [[], []]);
});

test("entry points that would bypass the guard are refused", async () => {
  const { tool, ran } = spyTool();
  const { agent } = guarded({ tools: { refund: tool }, model: scripted(call("refund", huge)) });
  const refused = { code: "unsupported" };
  for (const method of ["network", "resumeNetwork", "generateLegacy", "streamLegacy"]) {
    await assert.rejects(agent[method]("Go."), refused);
  }
  await assert.rejects(createDurableAgent({ agent }).stream("Go."), refused);
  await assert.rejects((await agent.getToolsForExecution({})).refund.execute(huge), refused);
  await assert.rejects((await agent.listTools()).refund.execute(huge), refused);
  assert.throws(
    () => guard(createDurableAgent({ agent: newAgent({ model: scripted() }) })),
    refused,
  );
  assert.deepEqual(ran, []);
});

test("a background tool runs in the guarded loop, and no worker can run it bare", async (t) => {
  const { tool, ran } = spyTool({ background: { enabled: true } });
  const [session, errors] = [randomUUID(), []];
  const model = scripted(...refunds());
  const agent = newAgent({ tools: { refund: tool }, backgroundTasks: { tools: "all" }, model });
  const mastra = new Mastra({
    agents: { agent: guard(agent, { session, onError: (error) => errors.push(error) }) },
    storage: new InMemoryStore(),
    backgroundTasks: { enabled: true },
    logger: false,
  });
  t.after(() => mastra.shutdown());
  await agent.generate("Go.");
  assert.deepEqual(model.heard[1], { refund: "re_1" });

  const worker = mastra.backgroundTaskManager;
  assert.deepEqual((await worker.listTasks({})).tasks, []);
  await assert.rejects(worker.getStaticExecutor("support:refund").execute(huge), {
    code: "unsupported",
  });
  await assertJudged({ session, errors }, ran);
});

const lacking = (method, config) => Object.assign(child(config), { [method]: undefined });

test("only guard is refused if Mastra lacks the method that it needs, and every time", async () => {
  const { tool, ran } = spyTool();
  const config = { tools: { refund: tool }, model: scripted(...refunds()) };
  const subAgent = lacking("wrapToolsWithHooks", config);
  const refused = { code: "unsupported", message: /wrapToolsWithHooks.*use guardTool/ };
  assert.throws(() => guard(subAgent), refused);
  assert.equal(guardModel(subAgent), subAgent);

  const parent = guard(newAgent({ agents: () => ({ child: subAgent }), model: delegate() }));
  await assert.rejects(parent.generate("Go."), refused.message);
  await assert.rejects(parent.generate("Go."), refused.message);
  assert.deepEqual(ran, []);

  const loopless = Object.assign(child({ model: scripted() }), { getLLM: async () => ({}) });
  await assert.rejects(guard(loopless).generate("Go."), /getLLM\(\).stream/);
});

for (const method of ["recoverResume", "__fork", "__getStaticAgents", "__getOverridableFields"]) {
  test(`an agent without ${method} is guarded, with its sub-agents and tools`, async () => {
    const [own, inner] = [spyTool(), spyTool()];
    const clerk = child({ tools: { refund: inner.tool }, model: scripted(...refunds()) });
    const agent = lacking(method, {
      tools: { refund: own.tool },
      agents: { clerk },
      model: scripted(),
    });
    const [session, errors] = [randomUUID(), []];
    guard(agent, { session, onError: (error) => errors.push(error) });
    await clerk.generate("Go.");
    await assertJudged({ session, errors }, inner.ran);
    await assert.rejects(own.tool.execute(huge), DeniedError);
  });
}

test("guardTool guards a durable agent's tool", async () => {
  const { tool, ran } = spyTool();
  const [session, errors] = [randomUUID(), []];
  const refund = guardTool(tool, { session, onError: (error) => errors.push(error) });
  const agent = newAgent({ tools: { refund }, model: scripted(...refunds()) });
  const { output, cleanup } = await register(createDurableAgent({ agent })).stream("Go.");
  await output.getFullOutput();
  cleanup();
  await assertJudged({ session, errors }, ran);
});

test("a second guard, and a tool that cannot be guarded, are refused", () => {
  const refused = { code: "misconfigured" };
  assert.throws(() => guard(guarded({ model: scripted() }).agent), refused);
  assert.throws(() => guardTool(guardTool(spyTool().tool)), refused);
  assert.throws(() => guardTool({ id: "plain", execute() {} }), refused);
  assert.throws(() => guardTool(spyTool().tool, { waitSeconds: Infinity }), refused);
});

test("a thread is one session, and each turn in it a new run", async () => {
  const { tool, ran } = spyTool();
  const config = { tools: { refund: tool }, memory: new Memory(), model: scripted() };
  const agent = register(guard(newAgent(config)));
  const memory = { thread: randomUUID(), resource: "customer" };
  const turn = () => agent.generate("Go.", { memory, model: scripted(call("refund", small)) });
  const runs = [(await turn()).runId, (await turn()).runId];
  assert.deepEqual(
    (await server.actions(memory.thread)).map(({ run, tool }) => [run, tool]),
    runs.flatMap((run) => [
      [run, "refund"],
      [run, "memory:write"],
    ]),
  );
  assert.deepEqual(ran, [small, small]);
});

test("concurrent runs of one agent keep their sessions apart", async () => {
  const subAgent = child({
    tools: { refund: spyTool().tool },
    model: scripted(call("refund", small)),
  });
  const agent = register(guard(newAgent({ agents: { child: subAgent }, model: delegate() })));
  const outputs = await Promise.all([1, 2, 3].map(() => agent.generate("Go.")));
  for (const { runId } of outputs) assert.equal((await server.actions(runId)).length, 1);
});
