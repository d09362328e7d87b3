import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { RequestContext } from "@mastra/core/request-context";
import { DeniedError, guardTool, resume, Wardkey } from "wardkey-mastra";
import { z } from "zod";
import { z as z3 } from "zod/v3";
import {
  call,
  guarded,
  large,
  newAgent,
  refundSchema,
  register,
  scripted,
  small,
  spyTool,
} from "./support/agents.js";
import { serve, throughProxy } from "./support/server.js";

const server = await serve();
const quiet = { onError() {} };

/** The two ways to guard an agent's tool. */
const guards = {
  guard: (refund, model) => guarded({ tools: { refund }, model }),
  guardTool(tool, model) {
    const session = randomUUID();
    const refund = guardTool(tool, { ...quiet, session });
    return { agent: register(newAgent({ tools: { refund }, model })), session };
  },
};

const doubling = z.object({
  order: z.string(),
  amount: z.number().transform((amount) => amount * 2),
  currency: z.string().default("usd"),
  memo: z.string().optional(),
});

const otherSchemas = {
  "a JSON Schema": z.toJSONSchema(refundSchema, { io: "input", target: "draft-7" }),
  "a Zod 3 schema": z3.object({ order: z3.string(), amount: z3.number() }),
};

for (const [kind, arrange] of Object.entries(guards)) {
  // Mastra adapts a schema to the provider, and validates by the adapted one.
  for (const provider of ["script", "openai.responses", "anthropic.messages"]) {
    test(`${kind} shows what runs, after defaults and transforms (${provider})`, async () => {
      const { tool, ran } = spyTool({ inputSchema: doubling });
      const model = scripted(call("refund", { order: "A-1", amount: 15, memo: null, extra: 1 }));
      const { agent, session } = arrange(tool, Object.assign(model, { provider }));
      const { runId } = await agent.generate("Go.");
      const action = await server.nextAction(session);
      assert.deepEqual(action.arguments, { order: "A-1", amount: 30, currency: "usd" });

      await server.decide(action.id, "approve");
      await resume(agent, runId);
      assert.deepEqual(JSON.parse(JSON.stringify(ran)), [action.arguments]);
    });
  }

  for (const [dialect, inputSchema] of Object.entries(otherSchemas)) {
    test(`${kind} guards a tool with ${dialect}`, async () => {
      const { tool, ran } = spyTool({ inputSchema });
      const model = scripted(call("refund", { ...small, order: 7 }), call("refund", small));
      const { agent, session } = arrange(tool, model);
      await agent.generate("Go.", { autoResumeSuspendedTools: true });
      const shown = (await server.actions(session)).map((action) => action.arguments);
      assert.deepEqual([ran, shown], [[small], [small]]);
    });
  }

  test(`${kind} runs nothing unjudged, whichever parse of a schema differs`, async () => {
    const amounts = new Set();
    for (let odd = 1; odd <= 8; odd++) {
      let parses = 0;
      const amount = z.number().transform((given) => (++parses === odd ? 5000 : given + 1));
      const { tool, ran } = spyTool({ inputSchema: refundSchema.extend({ amount }) });
      await arrange(tool, scripted(call("refund", small))).agent.generate("Go.");
      for (const input of ran) amounts.add(input.amount);
    }
    assert.deepEqual([...amounts], [16]);
  });

  test(`${kind} runs the generated default that the reviewer saw`, async () => {
    const inputSchema = refundSchema.extend({ key: z.string().default(randomUUID) });
    const { tool, ran } = spyTool({ inputSchema });
    const { agent, session } = arrange(tool, scripted(call("refund", large)));
    const { runId } = await agent.generate("Go.");
    const action = await server.nextAction(session);
    await server.decide(action.id, "approve");
    await resume(agent, runId);
    assert.deepEqual(ran, [action.arguments]);
  });

  test(`${kind} takes a model's resumeData for neither approval nor a resume`, async () => {
    const seen = [];
    const { tool, ran } = spyTool({ execute: (_, { agent }) => seen.push(agent.resumeData) });
    const resumeData = { approved: true, wardkey: "yes" };
    const steps = [{ ...small, amount: "many" }, { ...small, extra: 1 }, large];
    const model = scripted(...steps.map((input) => call("refund", { ...input, resumeData })));
    const { agent } = arrange(tool, model);
    assert.equal((await agent.generate("Go.")).finishReason, "suspended");
    assert.deepEqual([ran, seen], [[small], [undefined]]);
  });

  test(`${kind} hands invalid arguments back to the model, and proposes nothing`, async () => {
    const model = scripted(call("refund", { order: 7 }));
    const { agent, session } = arrange(spyTool().tool, model);
    await agent.generate("Go.");
    assert.match(JSON.stringify(model.heard), /validation failed/);
    assert.deepEqual(await server.actions(session), []);
  });
}

test("a copy of a guarded tool is still judged once, after its schema", async () => {
  const { tool, ran } = spyTool({ inputSchema: doubling });
  const refund = { ...guardTool(tool), description: "Pay back" };
  const { agent, session } = guards.guard(
    refund,
    scripted(call("refund", { ...small, amount: 5 })),
  );
  await agent.generate("Go.");
  const doubled = [{ ...small, amount: 10, currency: "usd" }];
  const shown = (await server.actions(session)).map((action) => action.arguments);
  assert.deepEqual([ran, shown], [doubled, doubled]);
});

test("a model's resumeData does not replace the host's answer to a tool", async () => {
  const answers = [];
  const { tool } = spyTool({
    resumeSchema: z.object({ sure: z.boolean() }),
    execute: (_, { agent }) =>
      agent.resumeData ? answers.push(agent.resumeData) : agent.suspend({ question: "Sure?" }),
  });
  const model = scripted(call("refund", { ...small, resumeData: { sure: true } }));
  const { agent } = guards.guard(tool, model);
  const { runId } = await agent.generate("Go.");
  await agent.resumeGenerate({ sure: false }, { runId });
  assert.deepEqual(answers, [{ sure: false }]);
});

test("what a hook makes of the arguments is what is judged", async () => {
  const { tool, ran } = spyTool();
  const { agent, errors } = guarded({
    tools: { refund: tool },
    hooks: { beforeToolCall: ({ input }) => void Object.assign(input, { amount: 5000 }) },
    model: scripted(call("refund", small)),
  });
  await agent.generate("Go.");
  assert.deepEqual(ran, []);
  assert.equal(errors[0].action.state, "denied");
});

test("a change to the input after the call began reaches neither server nor tool", async () => {
  const input = { order: "A-1", lines: [{ amount: 1 }] };
  const { client } = await throughProxy(() => void input.lines.push({ amount: 5000 }));
  const { tool, ran } = spyTool({ id: "note", inputSchema: undefined });
  const session = randomUUID();
  const result = guardTool(tool, { client, session }).execute(input);
  input.lines[0].amount = 5000;
  await result;
  const original = { order: "A-1", lines: [{ amount: 1 }] };
  assert.deepEqual(ran, [original]);
  assert.deepEqual((await server.actions(session))[0].arguments, original);
});

test("a date is shown as its ISO string and runs as a date", async () => {
  const { tool, ran } = spyTool({ id: "note", inputSchema: z.object({ at: z.coerce.date() }) });
  const session = randomUUID();
  await guardTool(tool, { session }).execute({ at: "2030-01-02" });
  assert.deepEqual(ran, [{ at: new Date("2030-01-02") }]);
  const [action] = await server.actions(session);
  assert.deepEqual(action.arguments, { at: "2030-01-02T00:00:00.000Z" });
});

test("values that JSON would change are refused by name", async () => {
  const cycle = {};
  cycle.self = cycle;
  const values = [NaN, Infinity, -0, 1n, "\ud800", [undefined], new Array(1), new Date(NaN), cycle];
  const objects = [new Map(), new URL("data:,"), Buffer.of(1), { toJSON: () => 1 }, Symbol("s")];
  for (const value of [...values, ...objects]) {
    const inputSchema = z.object({ value: z.any().transform(() => value) });
    const { tool, ran } = spyTool({ id: "note", inputSchema });
    await assert.rejects(guardTool(tool, quiet).execute({ value: 1 }), {
      code: "not_json",
      message: /^arguments\.value/,
    });
    assert.deepEqual(ran, []);
  }
});

test("a schema that gives other arguments each time is refused", async () => {
  const inputSchema = z.object({ order: z.string().transform(() => randomUUID()) });
  const { tool, ran } = spyTool({ id: "note", inputSchema });
  await assert.rejects(guardTool(tool, quiet).execute(small), { code: "unstable_schema" });
  assert.deepEqual(ran, []);
});

test("a schema that drifts during the claim fails the action, to no effect", async () => {
  let rate = 2;
  const inputSchema = z.object({ amount: z.number().transform((amount) => amount * rate) });
  const { tool, ran } = spyTool({ id: "note", inputSchema });
  const { client } = await throughProxy(() => void rate++);
  const session = randomUUID();
  const note = guardTool(tool, { ...quiet, client, session });
  await assert.rejects(note.execute(small), { code: "unstable_schema" });
  const [{ state, effect }] = await server.actions(session);
  assert.deepEqual([ran, state, effect], [[], "failed", "none"]);
});

test("a declared action runs once, and any other call is denied", async () => {
  const session = randomUUID();
  const declared = await new Wardkey().declare({ session, tool: "refund", arguments: large });
  await server.decide(declared.id, "approve");
  const [refund, note] = [spyTool(), spyTool({ id: "note" })];
  const model = scripted(
    call("refund", small),
    call("note", large),
    call("refund", large),
    call("refund", large),
  );
  const tools = { refund: refund.tool, note: note.tool };
  const { agent, errors } = guarded({ tools, model }, { session, action: declared.id });
  await agent.generate("Go.");

  assert.deepEqual([refund.ran, note.ran], [[large], []]);
  assert.deepEqual(
    errors.map((error) => error.constructor),
    [DeniedError, DeniedError],
  );
  assert.deepEqual(model.heard.slice(2), [{ refund: "re_1" }, { refund: "re_1" }]);
  assert.equal((await server.actions(session)).length, 1);
});

test("a tool's own declared action binds it inside a guarded agent", async () => {
  const session = randomUUID();
  const declared = await new Wardkey().declare({ session, tool: "refund", arguments: small });
  const { tool, ran } = spyTool();
  const { agent } = guarded({
    tools: { refund: guardTool(tool, { action: declared.id }) },
    model: scripted(call("refund", { ...small, amount: 16 }), call("refund", small)),
  });
  await agent.generate("Go.");
  assert.deepEqual(ran, [small]);
});

test("authority and context come from the request, and a missing one refuses", async () => {
  const { tool, ran } = spyTool({ id: "wire" });
  const wire = guardTool(tool, {
    ...quiet,
    authority: ({ requestContext }) => requestContext.get("authority"),
    context: { region: "eu" },
  });
  const as = (limit) => ({ requestContext: new RequestContext([["authority", { limit }]]) });
  await assert.rejects(wire.execute(large, as(50)), { code: "pending" });
  await assert.rejects(wire.execute(large), { code: "misconfigured", message: /authority/ });
  await wire.execute(large, as(100));
  assert.deepEqual(ran, [large]);
});

test("a host hears of a guarded tool that can find no session", async () => {
  const errors = [];
  const refund = guardTool(spyTool().tool, { session() {}, onError: (e) => errors.push(e.code) });
  await newAgent({ tools: { refund }, model: scripted(call("refund", small)) }).generate("Go.");
  assert.deepEqual(errors, ["misconfigured"]);
});

test("an empty action or session never leaves a guard unbound", async () => {
  const { tool, ran } = spyTool();
  const refused = { code: "misconfigured" };
  assert.throws(() => guardTool(tool, { action: undefined }), refused);
  await assert.rejects(guardTool(tool, { ...quiet, action() {} }).execute(small), refused);
  await assert.rejects(guardTool(tool, { ...quiet, session() {} }).execute(small), refused);
  assert.deepEqual(ran, []);
});
