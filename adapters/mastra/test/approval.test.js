import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { Memory } from "@mastra/memory";
import {
  ApprovalPendingError,
  guard,
  guardTool,
  heldCalls,
  RejectedError,
  resume,
  resumeStream,
  UnavailableError,
  Wardkey,
} from "wardkey-mastra";
import { z } from "zod";
import { eventually } from "../../../tests/support/launcher.js";
import {
  call,
  guarded,
  large,
  modes,
  newAgent,
  register,
  scripted,
  small,
  spyTool,
} from "./support/agents.js";
import { serve, throughProxy } from "./support/server.js";

const server = await serve();

const resumes = {
  generate: resume,
  stream: async (...args) => (await resumeStream(...args)).getFullOutput(),
};

const delegating = (tools, model) => ({
  agents: { clerk: newAgent({ id: "clerk", description: "Refunds", tools, model }) },
  model: scripted(call("agent-clerk", { prompt: "Refund." })),
});

const shapes = {
  "an agent": (refund, model) => guarded({ tools: { refund }, model }),
  "a sub-agent": (refund, model) => guarded(delegating({ refund }, model)),
  "a single tool": (tool, model) => ({
    agent: register(newAgent({ tools: { refund: guardTool(tool) }, model })),
  }),
  "a processor's tool": (refund, model) =>
    guarded({
      inputProcessors: [{ id: "add", processInputStep: () => ({ tools: { refund } }) }],
      model,
    }),
};

async function held(options, fields) {
  const { tool, ran } = spyTool(fields);
  const model = scripted(call("refund", large));
  const setup = guarded({ tools: { refund: tool }, model }, options);
  await setup.agent.generate("Go.");
  const [hold] = await heldCalls(setup.agent);
  return { ...setup, ...hold, ran, model };
}

for (const [mode, run] of Object.entries(modes)) {
  for (const [shape, arrange] of Object.entries(shapes)) {
    test(`${mode} suspends ${shape} until approved, then runs it once`, async () => {
      const { tool, ran } = spyTool();
      const { agent } = arrange(tool, scripted(call("refund", small), call("refund", large)));
      const { runId, finishReason } = await run(agent);
      assert.equal(finishReason, "suspended");
      const [hold] = await heldCalls(agent);
      assert.ok(hold.reviewUrl.includes(hold.actionId));

      assert.equal((await resumes[mode](agent, runId)).finishReason, "suspended");
      assert.deepEqual([await heldCalls(agent), ran], [[hold], [small]]);

      await server.decide(hold.actionId, "approve");
      await server.decide(hold.actionId, "approve");
      assert.equal((await resumes[mode](agent, runId)).text, "Done.");
      await assert.rejects(resume(agent, runId), { code: "not_held" });
      assert.deepEqual(ran, [small, large]);
    });
  }

  test(`${mode} waits in place inside a sub-agent`, async () => {
    const { tool, ran } = spyTool();
    const config = delegating({ refund: tool }, scripted(call("refund", large)));
    const { agent, session } = guarded(config, { waitSeconds: 30 });
    const output = run(agent);
    await server.decide((await server.nextAction(session)).id, "approve");
    assert.deepEqual([(await output).text, ran], ["Done.", [large]]);
  });
}

for (const shape of ["search", "processor", "delegation"]) {
  test(`a run held in one process resumes in another (${shape})`, async () => {
    const script = join(import.meta.dirname, "support/agent-process.js");
    const database = join(server.folder, `${shape}.db`);
    const spawn = async (...rest) => {
      const argv = [script, database, shape, ...rest];
      return JSON.parse((await promisify(execFile)(process.execPath, argv)).stdout);
    };
    const { runId, ...first } = await spawn();
    assert.deepEqual(first, { finishReason: "suspended", ran: [] });
    const { id } = await server.nextAction(runId);
    await server.decide(id, "approve");
    assert.deepEqual(await spawn(runId), { runId, finishReason: "stop", ran: [large] });
    assert.equal((await server.reviewer.get(id)).state, "returned");
  });
}

for (const [shape, arrange] of Object.entries(shapes)) {
  test(`the parallel calls of ${shape} are held in turn, each by its own decision`, async () => {
    const { tool, ran } = spyTool();
    const calls = ["A", "B", "C"].map((order) => call("refund", { ...large, order }));
    const { agent } = arrange(tool, scripted(calls));
    let output = await agent.generate("Go.");
    for (const decision of ["approve", "reject", "approve"]) {
      const [hold, ...others] = await heldCalls(agent);
      assert.deepEqual([output.finishReason, others], ["suspended", []]);
      await server.decide(hold.actionId, decision);
      output = await resume(agent, hold.runId);
    }
    assert.deepEqual([output.text, ran.map(({ order }) => order)], ["Done.", ["A", "C"]]);
  });
}

test("calls that wait in place do so side by side", async () => {
  const { tool, ran } = spyTool();
  const model = scripted([call("refund", large), call("refund", small)]);
  const { agent, session } = guarded({ tools: { refund: tool }, model }, { waitSeconds: 30 });
  const output = agent.generate("Go.");
  const { id } = await server.nextAction(session, "pending");
  await server.nextAction(session, "returned");
  await server.decide(id, "approve");
  assert.deepEqual([(await output).text, ran], ["Done.", [small, large]]);
});

test("a toolset's call resumes when the toolset is passed again", async () => {
  const plain = spyTool();
  const asking = spyTool({ resumeSchema: z.object({ card: z.string() }) });
  for (const refund of [plain.tool, guardTool(asking.tool)]) {
    const options = { toolsets: { shop: { refund } } };
    const { agent } = guarded({ model: scripted(call("refund", large)) });
    const { runId } = await agent.generate("Go.", options);
    await server.decide((await heldCalls(agent))[0].actionId, "approve");
    await resume(agent, runId, options);
  }
  assert.deepEqual([plain.ran, asking.ran], [[large], [large]]);
});

test("two resumes at once run the tool once", async () => {
  const { agent, runId, actionId, ran } = await held();
  await server.decide(actionId, "approve");
  await Promise.allSettled([resume(agent, runId), resume(agent, runId)]);
  assert.deepEqual(ran, [large]);
});

test("a rejection is final, and only the host learns its reason", async () => {
  const { agent, runId, actionId, ran, errors, model } = await held();
  await server.decide(actionId, "reject", "The parcel arrived.");
  await assert.rejects(server.decide(actionId, "approve"), { code: "wrong_state" });
  await resume(agent, runId);
  assert.deepEqual(ran, []);
  assert.deepEqual(
    errors.map((error) => error.constructor),
    [ApprovalPendingError, RejectedError],
  );
  assert.equal(errors[1].action.review.reason, "The parcel arrived.");
  assert.match(model.heard[0], /^Wardkey:.*rejected/);
  assert.doesNotMatch(JSON.stringify(model.heard), /parcel/);
});

test("resume data that says approved approves nothing", async () => {
  const { agent, runId, ran } = await held();
  const output = await agent.resumeGenerate({ approved: true }, { runId });
  assert.deepEqual([output.finishReason, ran], ["suspended", []]);
});

test("edited history gets nothing from the approval of the original", async () => {
  const { agent, runId, actionId, ran } = await held();
  await server.decide(actionId, "approve");
  const store = await agent.getMastraInstance().getStorage().getStore("workflows");
  for (const { workflowName, snapshot } of (await store.listWorkflowRuns({})).runs) {
    const edited = JSON.stringify(snapshot).replaceAll('"amount":80', '"amount":800');
    await store.persistWorkflowSnapshot({ workflowName, runId, snapshot: JSON.parse(edited) });
  }
  const { toolResults } = await resume(agent, runId);
  assert.equal(toolResults[0].payload.args.amount, 800);
  assert.deepEqual(ran, [large]);
});

test("a hold that names another call's approval is judged on its own", async () => {
  const { actionId } = await held();
  await server.decide(actionId, "approve");
  const { tool, ran } = spyTool();
  const suspendPayload = { wardkey: { actionId, tool: "refund", callId: "c1" } };
  const forged = { resumeData: { approved: true }, suspendPayload };
  await assert.rejects(guardTool(tool).execute(large, forged), ApprovalPendingError);
  assert.deepEqual(ran, []);
});

for (const [mode, run] of Object.entries(modes)) {
  test(`${mode} tells a later turn where a held call stands, and stores none of that`, async (t) => {
    const [store, memory] = [new Memory(), { thread: randomUUID(), resource: "ada" }];
    const { tool, ran } = spyTool();
    const config = {
      tools: { refund: tool },
      memory: store,
      model: scripted(call("refund", large)),
    };
    const { agent } = guarded(config, { session: memory.thread });
    await run(agent, { memory });
    const [{ threadId, resourceId }] = await heldCalls(agent);
    assert.deepEqual({ thread: threadId, resource: resourceId }, memory);

    const model = scripted();
    const asked = t.mock.method(model, "doGenerate");
    await run(agent, { memory, model });
    const status = await new Wardkey().session(threadId).heldMessage();
    assert.ok(asked.mock.calls[0].arguments[0].prompt.some(({ content }) => content === status));
    const stored = JSON.stringify(await store.recall({ threadId }));
    assert.deepEqual([stored.includes(JSON.stringify(status).slice(1, -1)), ran], [false, []]);
  });
}

test("an outage during a resume leaves the call held", async () => {
  let fault;
  const { client } = await throughProxy(() => fault);
  const { agent, runId, actionId, ran, errors } = await held({ client });
  await server.decide(actionId, "approve");
  fault = "drop request";
  assert.equal((await resume(agent, runId)).finishReason, "suspended");
  assert.ok(errors.at(-1) instanceof UnavailableError);
  fault = undefined;
  await resume(agent, runId);
  assert.deepEqual(ran, [large]);
});

test("a wait in place outlasts a restart of the server", async () => {
  const { tool, ran } = spyTool();
  const session = randomUUID();
  const result = guardTool(tool, { session, waitSeconds: 30 }).execute(large);
  const { id } = await server.nextAction(session);
  await server.kill();
  await server.start();
  await server.decide(id, "approve");
  assert.deepEqual([await result, ran], [{ refund: "re_1" }, [large]]);
});

test("a wait that runs out is pending, and asking again finds the same action", async () => {
  const { tool, ran } = spyTool();
  const refund = guardTool(tool, { session: randomUUID(), waitSeconds: 1 });
  const error = await refund.execute(large).catch((thrown) => thrown);
  assert.ok(error instanceof ApprovalPendingError);
  await server.decide(error.action.id, "approve");
  await refund.execute(large);
  assert.deepEqual(ran, [large]);
});

test("an agent that could never be resumed does not suspend", async () => {
  const { tool, ran } = spyTool();
  const model = scripted(call("refund", large));
  const whole = guard(newAgent({ tools: { refund: tool }, model }));
  for (const agent of [whole, newAgent({ tools: { refund: guardTool(tool) }, model })]) {
    assert.equal((await agent.generate("Go.")).finishReason, "stop");
    assert.match(model.heard[0], /^Wardkey:.*(review|approv)/);
  }
  assert.deepEqual(ran, []);
});

test("an aborted wait never runs the tool", async () => {
  const { tool, ran } = spyTool();
  const [session, controller] = [randomUUID(), new AbortController()];
  const refund = guardTool(tool, { session, waitSeconds: 30 });
  const result = refund.execute(large, { abortSignal: controller.signal });
  const { id } = await server.nextAction(session);
  const isWaiting = async () => (await server.reviewer.get(id)).waiting;
  await eventually("the wait to begin", isWaiting);
  controller.abort();
  await assert.rejects(result, { name: "AbortError" });
  await eventually("the wait to end", async () => !(await isWaiting()));
  await server.decide(id, "approve");
  assert.deepEqual([(await server.reviewer.get(id)).state, ran], ["allowed", []]);
});

test("a grant that crosses an abort is given back", async () => {
  const { client } = await throughProxy(({ path }) => path.endsWith("/claim") && "hold answer");
  const { tool, ran } = spyTool();
  const [session, controller] = [randomUUID(), new AbortController()];
  const refund = guardTool(tool, { client, session, waitSeconds: 30 });
  const result = refund.execute(large, { abortSignal: controller.signal });
  await server.decide((await server.nextAction(session)).id, "approve");
  const { id } = await server.nextAction(session, "claimed");
  controller.abort();
  await assert.rejects(result, { name: "AbortError" });
  const { state, effect } = await server.reviewer.get(id);
  assert.deepEqual([state, effect, ran], ["failed", "none", []]);
});

test("an expired or cancelled action does not run", async () => {
  const { tool, ran } = spyTool({ id: "brief" });
  const brief = guardTool(tool, { waitSeconds: 30, onError() {} });
  await assert.rejects(brief.execute(large), { code: "expired" });

  const hold = await held();
  await new Wardkey().cancel(hold.actionId, "The customer left.");
  await resume(hold.agent, hold.runId);
  assert.deepEqual([hold.errors.at(-1).code, hold.ran, ran], ["cancelled", [], []]);
});

test("a host records its own reviewer, for the call that was seen, and no agent can", async () => {
  const seen = await server.reviewer.get((await held()).actionId);
  const other = { session: randomUUID(), tool: "refund", arguments: { ...large, amount: 81 } };
  const { id } = await new Wardkey().declare(other);
  const review = { decision: "approve", reviewer: "user-17" };
  await assert.rejects(new Wardkey().review(seen, review), { code: "forbidden" });
  await assert.rejects(server.reviewer.review({ ...seen, id }, review), {
    code: "call_mismatch",
  });
  const { reviewer, vouched_by } = (await server.reviewer.review(seen, review)).review;
  assert.deepEqual([reviewer, vouched_by], ["user-17", "host"]);
});

for (const shape of ["an agent", "a single tool"]) {
  test(`in ${shape}, a tool's own resume is a new action that shows its data`, async () => {
    const answers = [];
    const { tool } = spyTool({
      suspendSchema: z.object({ question: z.string() }),
      resumeSchema: z.object({ card: z.string() }),
      execute(_, { agent }) {
        if (!agent.resumeData) return agent.suspend({ question: "Which card?" });
        return answers.push([agent.suspendPayload, agent.resumeData]);
      },
    });
    const { agent } = shapes[shape](tool, scripted(call("refund", large)));
    const { runId } = await agent.generate("Go.");
    const approveAndResume = async () => {
      const [{ actionId }] = await heldCalls(agent);
      await server.decide(actionId, "approve");
      await resume(agent, runId);
      return server.reviewer.get(actionId);
    };

    assert.deepEqual((await approveAndResume()).result, { suspended: { question: "Which card?" } });
    await assert.rejects(resume(agent, runId), { code: "not_held" });
    await agent.resumeGenerate({ card: "visa" }, { runId });
    assert.deepEqual(answers, []);
    const second = await approveAndResume();
    assert.deepEqual(second.arguments, { ...large, resumeData: { card: "visa" } });
    assert.deepEqual(answers, [[{ question: "Which card?" }, { card: "visa" }]]);
  });
}

test("with no handler, a held call is a warning that says what to do", async (t) => {
  const warn = t.mock.method(process, "emitWarning", () => {});
  const { tool, ran } = spyTool();
  const support = (options) =>
    guard(newAgent({ tools: { refund: tool }, model: scripted(call("refund", large)) }), options);
  const lastWarning = () => warn.mock.calls.at(-1).arguments[0];

  const suspending = register(support());
  await suspending.generate("Go.");
  const [{ actionId }] = await heldCalls(suspending);
  assert.equal(
    lastWarning(),
    `\`refund\` waits for a reviewer: wardkey review ${actionId} --approve`,
  );

  await support().generate("Go.");
  assert.match(lastWarning(), /cannot wait.*waitSeconds.*Mastra instance/);

  await support({ onError() {} }).generate("Go.");
  assert.equal(warn.mock.callCount(), 2);
  assert.deepEqual(ran, []);

  // The warning comes before the wait, so the command in it can end that wait.
  warn.mock.mockImplementation((text) => server.decide(text.match(/act_\w+/)[0], "approve"));
  await support({ waitSeconds: 30 }).generate("Go.");
  assert.deepEqual(ran, [large]);
});
