import assert from "node:assert/strict";
import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { test } from "node:test";
import { inspect } from "node:util";
import {
  ApprovalPendingError,
  currentActionId,
  DeniedError,
  EvidenceNotSavedError,
  guardTool,
  heldCalls,
  noEffect,
  resume,
  UnavailableError,
  Wardkey,
} from "wardkey-mastra";
import { call, guarded, huge, modes, scripted, small, spyTool } from "./support/agents.js";
import { serve, throughProxy } from "./support/server.js";

const server = await serve();
const sha256 = (text) => createHash("sha256").update(text).digest("hex");
const isResult = ({ path }) => path.endsWith("/result");
const states = async (session) => (await server.actions(session)).map(({ state }) => state);

class CardDeclined extends Error {}

function single(fields, options) {
  const { tool, ran } = spyTool(fields);
  const [session, errors] = [randomUUID(), []];
  const onError = (error) => errors.push(error);
  const { execute } = guardTool(tool, { session, onError, ...options });
  const action = async () => (await server.actions(session))[0];
  return { execute, ran, errors, action };
}

test("an allowed call takes two requests, and knows its action", async () => {
  const { client, requests } = await throughProxy();
  const { execute, action } = single({ execute: () => ({ id: currentActionId() }) }, { client });
  const result = await execute(small);
  const { id, state, result: recorded } = await action();
  assert.deepEqual([result, state, recorded], [{ id }, "returned", { id }]);
  assert.equal(requests.length, 2);
  assert.equal(currentActionId(), undefined);
});

for (const [mode, run] of Object.entries(modes)) {
  test(`${mode} gives the host a denial typed, and the model its reason`, async () => {
    const told = [];
    const model = scripted(call("refund", huge, "c1"));
    const onError = (error, origin) => told.push({ error, ...origin });
    const { agent, session } = guarded({ tools: { refund: spyTool().tool }, model }, { onError });
    const { runId } = await run(agent);
    const [{ error, requestContext: _, ...origin }] = told;
    assert.ok(error instanceof DeniedError);
    assert.deepEqual(error.action.verdict.rules, ["huge-refunds"]);
    assert.deepEqual(origin, { session, run: runId, tool: "refund", callId: "c1" });
    assert.match(error.action.message, /^Wardkey:.*Refunds stop at 1000/);
    assert.deepEqual(model.heard, [error.action.message]);
  });

  test(`${mode} keeps a tool's exception, and runs the tool again only once approved`, async () => {
    const declined = new CardDeclined("Declined.");
    const { tool, ran } = spyTool({ execute: () => Promise.reject(declined) });
    const model = scripted(call("refund", small), call("refund", small));
    const { agent, errors, session } = guarded({ tools: { refund: tool }, model });
    const { runId } = await run(agent);
    assert.equal(errors[0], declined);
    const { id, verdict, earlier } = await server.reviewer.get(errors[1].action.id);
    assert.deepEqual([errors[1].code, verdict.cause, ran], ["pending", "retry", [small]]);
    assert.deepEqual(
      [earlier.id, earlier.state],
      [(await server.actions(session))[0].id, "failed"],
    );

    await server.decide(id, "approve");
    await resume(agent, runId);
    assert.deepEqual(
      [await states(session), ran],
      [
        ["reconciled", "failed"],
        [small, small],
      ],
    );
  });

  for (const [shape, wrap] of Object.entries({ tool: (tool) => tool, "guarded tool": guardTool })) {
    test(`${mode} runs a ${shape} again, unreviewed, once it has said that nothing happened`, async () => {
      const declined = new CardDeclined("Declined.");
      const { tool, ran } = spyTool({
        execute: () => (ran.length === 1 ? Promise.reject(noEffect(declined)) : "paid"),
      });
      const model = scripted(call("refund", small), call("refund", small));
      const { agent, errors, session } = guarded({ tools: { refund: wrap(tool) }, model });
      await run(agent);
      assert.equal(errors[0], declined);
      assert.deepEqual([errors.length, model.heard], [1, ["Declined.", "paid"]]);
      assert.deepEqual(await states(session), ["failed", "returned"]);
      assert.equal((await server.actions(session))[0].effect, "none");
    });
  }

  test(`${mode} holds a write that is repeated after another`, async () => {
    const { tool, ran } = spyTool();
    const other = { ...small, order: "B-2" };
    const model = scripted(call("refund", small), call("refund", other), call("refund", small));
    const { agent, errors } = guarded({ tools: { refund: tool }, model });
    const { runId } = await run(agent);
    assert.deepEqual([errors[0].action.verdict.cause, ran], ["repeat", [small, other]]);

    await server.decide((await heldCalls(agent))[0].actionId, "approve");
    await resume(agent, runId);
    assert.deepEqual(ran, [small, other, small]);
  });

  test(`${mode} answers a repeated call with the recorded result`, async () => {
    const { tool, ran } = spyTool();
    const model = scripted([call("refund", small), call("refund", small)], call("refund", small));
    await run(guarded({ tools: { refund: tool }, model }).agent);
    assert.deepEqual(model.heard, Array(3).fill({ refund: "re_1" }));
    assert.deepEqual(ran, [small]);
  });
}

test("a direct caller catches the tool's own exception, and can reconcile it", async () => {
  const { execute, action, ran } = single({ execute: () => Promise.reject(new CardDeclined()) });
  await assert.rejects(execute(small), CardDeclined);
  const { id, state } = await action();
  assert.deepEqual([state, ran], ["failed", [small]]);
  assert.equal((await server.observer.reconcile(id, { effect: "none" })).state, "reconciled");
});

test("a failed call that is entered again under its own id is refused", async () => {
  for (const [mark, code] of [
    [(error) => error, "effect_unknown"],
    [noEffect, "failed"],
  ]) {
    const { execute, ran } = single({ execute: () => Promise.reject(mark(new CardDeclined())) });
    await assert.rejects(execute(small, { toolCallId: "c1" }), CardDeclined);
    await assert.rejects(execute(small, { toolCallId: "c1" }), { code, message: /^Wardkey:/ });
    assert.deepEqual(ran, [small]);
  }
});

test("noEffect covers only its own error, and only the tool that called it", async () => {
  const inner = single({ id: "note", execute: () => Promise.reject(noEffect(new CardDeclined())) });
  const failsOtherwise = () => {
    noEffect(new Error("The first way failed."));
    throw new CardDeclined();
  };
  for (const tool of [() => inner.execute(small), failsOtherwise]) {
    const { execute, action } = single({ execute: tool });
    await assert.rejects(execute(small), CardDeclined);
    assert.equal((await action()).effect, "unknown");
    await assert.rejects(execute(small), ApprovalPendingError);
  }
  const unguarded = new CardDeclined();
  assert.equal(noEffect(unguarded), unguarded);
});

test("racing callers run the tool once and all get its result", async () => {
  const { execute, ran } = single();
  const results = await Promise.all(Array.from({ length: 16 }, () => execute(small)));
  assert.deepEqual([results, ran], [Array(16).fill({ refund: "re_1" }), [small]]);
});

test("a business key is spent once, across sessions", async () => {
  const [first, second] = [single({ id: "refund_once" }), single({ id: "refund_once" })];
  await first.execute(small);
  await assert.rejects(second.execute(small), DeniedError);
  assert.deepEqual(second.ran, []);
});

for (const fault of ["drop answer", "busy"]) {
  test(`after "${fault}" each request is repeated with its token, and the tool is not`, async () => {
    const { client, requests } = await throughProxy(() => requests.length % 2 && fault);
    const { execute, ran, action } = single({}, { client });
    await execute(small);
    assert.deepEqual([ran, (await action()).state], [[small], "returned"]);
    assert.equal(requests.length, 4);
    assert.equal(new Set(requests.map(({ body }) => body.claim)).size, 1);
  });
}

test("with no server, nothing runs", async () => {
  const { client, requests } = await throughProxy(() => "drop request");
  const { execute, ran } = single({}, { client });
  await assert.rejects(execute(small), UnavailableError);
  assert.deepEqual([ran, requests.length], [[], 3]);
});

test("an unsaved result carries its hash, says to reconcile and hides the token", async () => {
  const { client, requests } = await throughProxy((seen) => isResult(seen) && "drop request");
  const { tool, ran } = spyTool();
  const model = scripted(call("refund", small));
  const { agent, errors } = guarded({ tools: { refund: tool }, model }, { client });
  await agent.generate("Go.");
  const [error] = errors;
  assert.ok(error instanceof EvidenceNotSavedError);
  assert.equal(error.resultHash, sha256('{"refund":"re_1"}'));
  assert.match(model.heard[0], new RegExp(`reconcile action ${error.action.id}`));
  assert.deepEqual(ran, [small]);
  assert.ok(!inspect(error, { showHidden: true }).includes(requests.find(isResult).body.claim));
});

test("with no handler, an unsaved result is a process warning", async () => {
  const { client } = await throughProxy((seen) => isResult(seen) && "busy");
  const warning = once(process, "warning");
  await assert.rejects(single({}, { client, onError: undefined }).execute(small));
  assert.ok((await warning)[0] instanceof EvidenceNotSavedError);
});

test("an unsaved failure keeps the tool's exception, and the host hears of both", async () => {
  const { client } = await throughProxy((seen) => isResult(seen) && "busy");
  const { execute, errors } = single(
    { execute: () => Promise.reject(new CardDeclined()) },
    { client },
  );
  await assert.rejects(execute(small), CardDeclined);
  assert.deepEqual(
    errors.map((error) => error.constructor),
    [EvidenceNotSavedError, CardDeclined],
  );
});

test("a handler that throws changes no outcome", async () => {
  const { execute } = single({}, { onError: () => assert.fail("a faulty handler") });
  await assert.rejects(execute(huge), DeniedError);
});

const unsendable = {
  "too large": "x".repeat(5 * 1024 * 1024),
  "of too many values": Array(300_000).fill(0),
  "not JSON": new Map([["total", 10n]]),
};
for (const [kind, result] of Object.entries(unsendable)) {
  test(`a result that is ${kind} settles by its hash, and is not made again`, async () => {
    const { execute, ran, action } = single({ execute: () => result });
    assert.equal(await execute(small), result);
    const { state, result_hash } = await action();
    assert.equal(state, "returned");
    assert.match(result_hash, /^[0-9a-f]{64}$/);
    await assert.rejects(execute(small), { code: "already_ran" });
    assert.deepEqual(ran, [small]);
  });
}

test("a tool that returns nothing is repeated as null", async () => {
  const { execute, ran } = single({ execute() {} });
  assert.deepEqual([await execute(small), await execute(small), ran], [undefined, null, [small]]);
});

test("an abort during the claim fails the action, to no effect", async () => {
  const controller = new AbortController();
  const { client } = await throughProxy(() => controller.abort());
  const { execute, ran, action } = single({}, { client });
  await assert.rejects(execute(small, { abortSignal: controller.signal }), { name: "AbortError" });
  const { state, effect } = await action();
  assert.deepEqual([state, effect, ran], ["failed", "none", []]);
});

test("a halted agent runs nothing", async (t) => {
  await server.request("/v1/halts", { agent: "support" });
  t.after(() => server.request("/v1/halts/lift", { agent: "support" }));
  const { execute, ran } = single();
  await assert.rejects(execute(small), DeniedError);
  assert.deepEqual(ran, []);
});

test("in observe mode a call that would be denied runs, and its verdict is kept", async () => {
  const { key: admin } = await (await server.request("/v1/workspaces", { name: "trial" })).json();
  const send = async (method, path, body) => {
    const headers = { authorization: `Bearer ${admin}` };
    return (await fetch(server.url + path, { method, headers, body: JSON.stringify(body) })).json();
  };
  const source = 'mode = "observe"\n[[rules]]\nid = "no"\ntools = ["refund"]\nthen = "deny"';
  await send("PUT", "/v1/policy", { source });
  const { key } = await send("POST", "/v1/keys", { name: "support", role: "agent" });
  const client = new Wardkey({ key });
  const id = await single({ execute: currentActionId }, { client }).execute(huge);
  const { state, verdict } = await client.get(id);
  assert.deepEqual([state, verdict.decision, verdict.enforced], ["returned", "deny", false]);
});
