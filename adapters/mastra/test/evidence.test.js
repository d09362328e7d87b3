import assert from "node:assert/strict";
import { createHash, randomUUID } from "node:crypto";
import { test } from "node:test";
import { Mastra } from "@mastra/core/mastra";
import { InMemoryStore } from "@mastra/core/storage";
import { createStep, createWorkflow } from "@mastra/core/workflows";
import {
  currentActionId,
  guardTool,
  heldCalls,
  observeHooks,
  openDecisionStep,
  resume,
  UnavailableError,
  verificationTool,
  verifyDecisionStep,
  Wardkey,
} from "wardkey-mastra";
import { z } from "zod";
import { listen } from "../../../tests/support/launcher.js";
import {
  call,
  guarded,
  huge,
  large,
  modes,
  newAgent,
  refundSchema,
  register,
  scripted,
  small,
  spyTool,
} from "./support/agents.js";
import { serve, throughProxy } from "./support/server.js";

const server = await serve();
const hashOf = (value) => createHash("sha256").update(JSON.stringify(value)).digest("hex");
const refunded = () => guardTool(spyTool({ execute: currentActionId }).tool).execute(small);
const flow = () =>
  createWorkflow({ id: "payout", inputSchema: refundSchema, outputSchema: z.any() });

async function start(workflow, inputData) {
  const mastra = new Mastra({
    workflows: { workflow },
    storage: new InMemoryStore(),
    logger: false,
  });
  const run = await mastra.getWorkflow("workflow").createRun();
  return { run, output: await run.start({ inputData }) };
}

function payout(tool) {
  const open = openDecisionStep({ tool: "refund" });
  return flow()
    .then(open)
    .map(async ({ inputData }) => inputData.arguments)
    .then(createStep(guardTool(tool)))
    .map(async ({ getStepResult }) => getStepResult(open))
    .then(verifyDecisionStep())
    .commit();
}

for (const [mode, run] of Object.entries(modes)) {
  test(`${mode} records each response as hashes, before its calls`, async () => {
    const { client, requests } = await throughProxy();
    const model = scripted(call("refund", small, "c1"));
    const setup = guarded({ tools: { refund: spyTool().tool }, model }, { client });
    const { runId } = await run(setup.agent, { inputProcessors: [], outputProcessors: [] });

    const [, first, , proposal, , last] = requests;
    assert.deepEqual([first.path, proposal.path], ["/v1/model-calls", "/v1/actions"]);
    const { request_hash, ...recorded } = first.body;
    const tool_calls = [{ id: "c1", name: "refund", arguments: small }];
    assert.deepEqual(recorded, {
      session: setup.session,
      run: runId,
      model: "scripted",
      provider: "script",
      response_hash: hashOf({ text: "", tool_calls }),
      call_ids: ["c1"],
      usage: { input_tokens: 7, output_tokens: 3 },
    });
    assert.notEqual(last.body.request_hash, request_hash);
    assert.equal(last.body.response_hash, hashOf({ text: "Done.", tool_calls: [] }));
    assert.deepEqual(setup.errors, []);

    const [action] = await server.actions(setup.session);
    assert.match((await client.verify(action.id)).story.join("\n"), /scripted/);
  });
}

test("a response that cannot be recorded is reported, and still delivered", async () => {
  const { client } = await throughProxy(() => "busy");
  const { agent, errors } = guarded({ model: scripted() }, { client });
  assert.equal((await agent.generate("Go.")).text, "Done.");
  assert.equal(errors[0].code, "response_not_recorded");
  assert.match(errors[0].message, /not recorded.*HTTP 503/);
});

test("an unrecorded response is a process warning if no handler takes it", async (t) => {
  const { client } = await throughProxy(() => "busy");
  const warn = t.mock.method(process, "emitWarning", () => {});
  for (const onError of [undefined, () => assert.fail()]) {
    await guarded({ model: scripted() }, { client, onError }).agent.generate("Go.");
  }
  const codes = warn.mock.calls.flatMap(({ arguments: [warning] }) => warning.code ?? []);
  assert.deepEqual(codes, ["response_not_recorded", "response_not_recorded"]);
});

test("an observer adds a receipt and an outcome, and the bundle verifies offline", async () => {
  const id = await refunded();
  const receipt = { provider: "shop", reference: "re_1" };
  await assert.rejects(new Wardkey().recordReceipt(id, receipt), { code: "forbidden" });
  await server.observer.recordReceipt(id, receipt);
  const { evidence } = await server.observer.recordOutcome(id, { status: "succeeded" });
  assert.deepEqual(evidence.missing, []);

  const bare = await new Wardkey().evidence(id);
  const full = await new Wardkey().evidence(id, { payloads: true, chain: true });
  assert.ok(full.length > bare.length);
  for (const bundle of [bare, full]) assert.equal((await server.verifyOffline(bundle)).status, 0);
});

test("a workflow opens a decision, holds its tool, and verifies the one action", async () => {
  const { tool, ran } = spyTool();
  const { run, output } = await start(payout(tool), large);
  assert.equal(output.status, "suspended");
  assert.equal((await run.resume({ resumeData: { approved: true } })).status, "suspended");

  await server.decide((await server.nextAction(run.runId)).id, "approve");
  const { result } = await run.resume({ resumeData: {} });
  assert.deepEqual([result.valid, result.state, ran], [true, "returned", [large]]);
  assert.equal((await server.actions(run.runId)).length, 1);
});

test("a workflow fails at a denied tool", async () => {
  const { tool, ran } = spyTool();
  const { output } = await start(payout(tool), huge);
  assert.deepEqual([output.status, output.error.code, ran], ["failed", "denied", []]);
});

test("a step of an agent's workflow is held and resumed through the agent", async () => {
  const { tool, ran } = spyTool();
  const { agent } = guarded({
    workflows: {
      payout: flow()
        .then(createStep(guardTool(tool)))
        .commit(),
    },
    model: scripted(call("workflow-payout", { inputData: large })),
  });
  const { runId } = await agent.generate("Go.");
  assert.equal((await resume(agent, runId)).finishReason, "suspended");
  const [hold] = await heldCalls(agent);
  await server.decide(hold.actionId, "approve");
  assert.deepEqual([(await resume(agent, runId)).text, ran], ["Done.", [large]]);
});

test("the verify step fails on evidence that is reported invalid", async () => {
  const actionId = await refunded();
  const report = { ...(await new Wardkey().verify(actionId)), valid: false, failures: ["Cut."] };
  const url = await listen((_, response) => response.end(JSON.stringify(report)));
  const step = verifyDecisionStep({ client: new Wardkey({ url }) });
  await assert.rejects(step.execute({ inputData: { actionId } }), {
    code: "invalid_evidence",
    message: /Cut\./,
  });
});

test("the verification tool only reads", async () => {
  const actionId = await refunded();
  const { client, requests } = await throughProxy();
  const model = scripted(call("wardkey_verify", { actionId }));
  const tools = { wardkey_verify: verificationTool({ client }) };
  await register(newAgent({ tools, model })).generate("Go.");
  assert.equal(model.heard[0].valid, true);
  assert.deepEqual(requests, [{ path: `/v1/actions/${actionId}/verification`, body: undefined }]);
});

test("observe-only hooks stop nothing, and leave nothing to claim", async () => {
  const { tool, ran } = spyTool();
  const records = [];
  const hooks = observeHooks({ onAction: (action) => records.push(action) });
  const model = scripted(...[small, large, huge].map((input) => call("refund", input)));
  await register(newAgent({ tools: { refund: tool }, hooks, model })).generate("Go.");
  assert.deepEqual(ran, [small, large, huge]);
  assert.deepEqual(
    records.map(({ tool, state }) => `${tool} ${state}`),
    Array(3).fill("observed:refund cancelled"),
  );
  const story = (await new Wardkey().verify(records[2].id)).story.join("\n");
  assert.match(story, /observed:refund.*had already run/s);
  assert.doesNotMatch(story, /denied/);
  const { context } = await server.reviewer.get(records[0].id);
  assert.equal(context.observed.result_hash, hashOf({ refund: "re_1" }));
});

test("an observed record that stays open grants no call and spends no key", async () => {
  const { client, requests } = await throughProxy(({ path }) => /cancel$/.test(path) && "busy");
  const { tool, ran } = spyTool({ id: "refund_once" });
  const input = { ...small, order: randomUUID() };
  const hooks = observeHooks({ client, onError() {} });
  const model = scripted(call("refund_once", input));
  await register(newAgent({ tools: { refund_once: tool }, hooks, model })).generate("Go.");
  const [{ id }] = await server.actions(requests[0].body.session);
  await server.decide(id, "approve");

  const bound = guardTool(tool, { action: id });
  await assert.rejects(bound.execute(input), { code: "denied" });
  await guardTool(tool).execute(input);
  assert.deepEqual(ran, [input, input]);
});

test("observe-only hooks leave the tool's result alone in an outage", async () => {
  const { client } = await throughProxy(() => "busy");
  const errors = [];
  const hooks = observeHooks({ client, onError: (error) => errors.push(error) });
  const model = scripted(call("refund", small));
  await register(newAgent({ tools: { refund: spyTool().tool }, hooks, model })).generate("Go.");
  assert.deepEqual(model.heard, [{ refund: "re_1" }]);
  assert.ok(errors[0] instanceof UnavailableError);
});
