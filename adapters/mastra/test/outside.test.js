// A guarded agent's tool, called from outside the agent's loop.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { Mastra } from "@mastra/core/mastra";
import { RequestContext } from "@mastra/core/request-context";
import { InMemoryStore } from "@mastra/core/storage";
import { createStep, createWorkflow } from "@mastra/core/workflows";
import { EXECUTE_AGENT_TOOL_ROUTE, EXECUTE_TOOL_ROUTE } from "@mastra/server/handlers/tools";
import { DeniedError, guard, guardTool, Wardkey } from "wardkey-mastra";
import { z } from "zod";
import {
  call,
  guarded,
  huge,
  large,
  newAgent,
  refundSchema,
  scripted,
  small,
  spyTool,
} from "./support/agents.js";
import { serve } from "./support/server.js";

const server = await serve();

const states = async (session) => (await server.actions(session)).map(({ state }) => state);

function payout(tool) {
  const config = { id: "payout", inputSchema: refundSchema, outputSchema: z.any() };
  return createWorkflow(config).then(createStep(tool)).commit();
}

function post(route, agent, data, fields) {
  const mastra = agent.getMastraInstance();
  return route.handler({
    mastra,
    toolId: "refund",
    data,
    requestContext: new RequestContext(),
    ...fields,
  });
}

const owners = {
  "an agent's tool": (refund) => ({ tools: { refund } }),
  "an AI SDK tool": ({ execute }) => ({
    tools: { refund: { id: "refund", inputSchema: refundSchema, execute } },
  }),
};

for (const [owner, arrange] of Object.entries(owners)) {
  test(`the server's route for a tool has ${owner} judged`, async () => {
    const { tool, ran } = spyTool();
    const { agent, session } = guarded({ ...arrange(tool), model: scripted() });
    await assert.rejects(post(EXECUTE_TOOL_ROUTE, agent, huge), /Refunds stop at 1000/);
    await assert.rejects(post(EXECUTE_TOOL_ROUTE, agent, large, { runId: "r1" }), /Wardkey/);
    assert.deepEqual(await post(EXECUTE_TOOL_ROUTE, agent, small), { refund: "re_1" });
    assert.deepEqual([ran, await states(session)], [[small], ["denied", "pending", "returned"]]);
  });
}

test("the server refuses a tool that it finds through the agent", async () => {
  const { tool, ran } = spyTool();
  const { agent } = guarded({ tools: () => ({ refund: tool }), model: scripted() });
  await assert.rejects(post(EXECUTE_TOOL_ROUTE, agent, huge), /bypass/);
  await assert.rejects(
    post(EXECUTE_AGENT_TOOL_ROUTE, agent, huge, { agentId: "support" }),
    /bypass/,
  );
  assert.deepEqual(ran, []);
});

test("a workflow step is judged and can be held, though it was made before the guard", async () => {
  const { tool, ran } = spyTool({ id: "pay-back" });
  const [workflow, session] = [payout(tool), randomUUID()];
  const clerk = newAgent({ id: "clerk", tools: { refund: tool }, model: scripted() });
  const agent = guard(newAgent({ agents: { clerk }, model: scripted() }), {
    session,
    onError() {},
  });
  new Mastra({
    agents: { agent },
    workflows: { workflow },
    storage: new InMemoryStore(),
    logger: false,
  });

  const denied = await (await workflow.createRun()).start({ inputData: huge });
  assert.deepEqual([denied.status, denied.error.code], ["failed", "denied"]);
  const run = await workflow.createRun();
  assert.deepEqual([(await run.start({ inputData: large })).status, ran], ["suspended", []]);
  await server.decide((await server.nextAction(session)).id, "approve");
  assert.deepEqual([(await run.resume({ resumeData: {} })).status, ran], ["success", [large]]);
});

test("a step of the agent's own workflow is judged under the guard that runs it", async () => {
  const { tool, ran } = spyTool();
  const client = new Wardkey({ key: await server.newKey("other", "agent") });
  guarded({ tools: { refund: tool }, model: scripted() }, { client });
  const model = scripted(
    ...[huge, small].map((inputData) => call("workflow-payout", { inputData })),
  );
  const { agent, session } = guarded({
    tools: { refund: tool },
    workflows: { payout: payout(tool) },
    model,
  });
  await agent.generate("Go.");
  const refunds = (await server.actions(session)).filter((action) => action.tool === "refund");
  assert.deepEqual(
    refunds.map((action) => `${action.agent} ${action.state}`),
    ["support denied", "support returned"],
  );
  assert.deepEqual(ran, [small]);
});

test("a direct call is judged at once, and guardTool's copy only once", async () => {
  const { tool, ran } = spyTool();
  const { session } = guarded({ tools: { refund: tool }, model: scripted() });
  await assert.rejects(tool.execute(huge), DeniedError);
  const other = randomUUID();
  await guardTool(tool, { session: other }).execute(small);
  assert.deepEqual(
    [ran, await states(session), await states(other)],
    [[small], ["denied"], ["returned"]],
  );
});

test("a call from another tool is judged, also with that tool's context, and a held one throws", async () => {
  const { tool: refund, ran } = spyTool();
  const finished = [];
  const { tool: lookup } = spyTool({
    id: "lookup",
    async execute(input, context) {
      await refund.execute(input, context);
      return finished.push(input);
    },
  });
  const model = scripted(...[huge, large, small].map((input) => call("lookup", input)));
  const { agent, session } = guarded({ tools: { refund, lookup }, model });
  await agent.generate("Refund order A-1.");
  const refunds = (await server.actions(session)).filter(({ tool }) => tool === "refund");
  assert.deepEqual(
    refunds.map(({ state }) => state),
    ["denied", "pending", "returned"],
  );
  assert.deepEqual([ran, finished], [[small], [small]]);
});

test("a tool that only claims to be the MCP gateway's is judged", async () => {
  const { tool } = spyTool({ mcp: { _meta: { "wardkey/served": { name: "refund", seal: "0" } } } });
  guarded({ tools: { refund: tool }, model: scripted() });
  await assert.rejects(tool.execute(huge), DeniedError);
});

test("an agent with no guard that shares the tool stays as it was", async () => {
  const { tool, ran } = spyTool();
  const { session } = guarded({ tools: { refund: tool }, model: scripted() });
  await newAgent({ tools: { refund: tool }, model: scripted(call("refund", huge)) }).generate(
    "Go.",
  );
  assert.deepEqual([ran, await states(session)], [[huge], []]);
});
