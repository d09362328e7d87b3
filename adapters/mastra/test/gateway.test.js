import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { ModelRouterLanguageModel } from "@mastra/core/llm";
import { guard, guardModel, heldCalls, resume, Wardkey } from "wardkey-mastra";
import { huge, large, newAgent, register, small, spyTool } from "./support/agents.js";
import { countEvents, eventChunks, runs } from "./support/models.js";
import { startProvider } from "./support/provider.js";
import { serve } from "./support/server.js";

const provider = await startProvider();
const server = await serve("gateway.toml", { PROVIDER: provider.url });
const url = `${server.url}/v1`;
const apiKey = process.env.WARDKEY_KEY;
Object.assign(process.env, {
  OPENAI_BASE_URL: url,
  OPENAI_API_KEY: apiKey,
  ANTHROPIC_BASE_URL: url,
  ANTHROPIC_API_KEY: apiKey,
});

const models = {
  Responses: "openai/gpt-5.2",
  Chat: { id: "openai/gpt-5.2", url, apiKey },
  Messages: "anthropic/claude-sonnet-4-5",
};
const direct = { id: "openai/gpt-5.2", url: provider.url, apiKey: "the-provider-key" };

/** An agent whose policy leaves the claims to `guard`. */
const guardedKey = await server.newKey("guarded", "agent");
const client = new Wardkey({ key: guardedKey });
const guardedModel = { ...models.Chat, apiKey: guardedKey };

function setUp(config, options = {}) {
  const session = randomUUID();
  const events = [];
  const { tool, ran } = spyTool();
  const agent = newAgent({ tools: { refund: tool }, ...config });
  guardModel(agent, { session, onEvent: (event) => void events.push(event), ...options });
  const of = (type) => events.filter((event) => event.type === type);
  return { agent: register(agent), session, events, of, ran };
}

/** The session and run that each model call of this test names. */
function watchHeaders(t) {
  const spy = t.mock.method(globalThis, "fetch");
  return () =>
    spy.mock.calls
      .filter(({ arguments: [address] }) => String(address).endsWith("/chat/completions"))
      .map(({ arguments: [, { headers }] }) => new Headers(headers))
      .map((headers) => [headers.get("x-wardkey-session"), headers.get("x-wardkey-run")]);
}

for (const [protocol, model] of Object.entries(models)) {
  for (const [mode, run] of Object.entries(runs)) {
    test(`${protocol}, ${mode}: names the session and the run, and surfaces events`, async () => {
      provider.script({ calls: [{ name: "refund", arguments: small }] }, { text: "All done." });
      const { agent, session, events, of, ran } = setUp({ model });
      const { text, runId, chunks } = await run(agent, "Go.");

      assert.deepEqual([text, ran], ["All done.", [small]]);
      const [action] = await server.actions(session);
      assert.deepEqual([action.run, action.state], [runId, "returned"]);
      const totals = of("cost").filter(({ data }) => data.final);
      assert.deepEqual(
        totals.map(({ processor, data }) => [processor, data.run_usd]),
        [
          ["spend", 0.002],
          ["spend", 0.004],
        ],
      );
      if (!chunks) return;
      assert.deepEqual(eventChunks(chunks), events);
      assert.ok(!chunks.some(({ type }) => type === "raw"));
    });

    for (const [phase, prompt, text] of [
      ["input", "This is forbidden.", ""],
      ["output_stream", "Go.", "That is quite forbidden here."],
    ]) {
      test(`${protocol}, ${mode}: a hard abort in ${phase} is a tripwire`, async () => {
        provider.script({ text });
        const { agent, of } = setUp({ model });
        const output = await run(agent, prompt);

        assert.equal(output.tripwire.processorId, "words");
        assert.match(output.tripwire.reason, /^Blocked by words/);
        assert.equal(output.tripwire.metadata.phase, phase);
        assert.deepEqual(of("abort"), [
          { type: "abort", processor: "words", data: output.tripwire.metadata },
        ]);
        assert.doesNotMatch(output.text, /forbidden/);
        assert.equal(provider.requests.length, text.length ? 1 : 0);
      });
    }

    test(`${protocol}, ${mode}: a soft abort and a denied call end in text, with an event`, async () => {
      provider.script(
        { calls: [{ name: "refund", arguments: huge }] },
        { text: "That is too much." },
      );
      const { agent, of, ran } = setUp({ model });
      const soft = await run(agent, "How is the weather?");
      assert.deepEqual([soft.text, soft.tripwire], ["Only the shop.", undefined]);
      assert.deepEqual(
        of("abort").map(({ processor }) => processor),
        ["soft"],
      );

      assert.equal((await run(agent, "Go.")).text, "That is too much.");
      assert.deepEqual(
        of("withheld").map(({ data }) => [data.tool, data.state]),
        [["refund", "denied"]],
      );
      assert.deepEqual(ran, []);
    });
  }

  test(`${protocol}: an event reaches the caller while the model is still writing`, async () => {
    const seen = Promise.withResolvers();
    const opening = "Many words go by here. ".repeat(40);
    const script = provider.script({ text: `${opening}End.`, pause: opening });
    seen.promise.then(() => script.resume());
    const onChunk = ({ type, data }) => type === "data-wardkey" && seen.resolve(data);
    await runs.stream(
      setUp({ model }).agent,
      "Go.",
      { abortSignal: AbortSignal.timeout(20_000) },
      onChunk,
    );
    seen.resolve();
    assert.equal((await seen.promise)?.data.final, false);
  });
}

test("raw chunks reach a caller who asks for them", async () => {
  provider.script({ text: "Hello." });
  const { agent } = setUp({ model: models.Chat });
  const { chunks } = await runs.stream(agent, "Go.", { includeRawChunks: true });
  assert.ok(chunks.some(({ type }) => type === "raw"));
});

test("a session may have any letters", async () => {
  provider.script({ calls: [{ name: "refund", arguments: small }] }, { text: "Done." });
  const session = `café-注文-${randomUUID()}`;
  await setUp({ model: models.Chat }, { session }).agent.generate("Go.");
  assert.equal((await server.actions(session)).length, 1);
});

test("guard alone keeps one session and run through a sub-agent and a resume", async (t) => {
  provider.script(
    { calls: [{ name: "agent-clerk", arguments: { prompt: "Refund." } }] },
    { calls: [{ name: "refund", arguments: large }] },
    { text: "Refunded." },
    { text: "Done." },
  );
  const named = watchHeaders(t);
  const recorded = await countEvents(server, "model_completed");
  const { tool, ran } = spyTool();
  const clerk = newAgent({
    id: "clerk",
    description: "Refunds",
    model: guardedModel,
    tools: { refund: tool },
  });
  const agent = register(guard(newAgent({ model: guardedModel, agents: { clerk } }), { client }));

  const { runId } = await agent.generate("Go.");
  const [{ actionId }] = await heldCalls(agent);
  const { session, run } = await server.reviewer.get(actionId);
  await server.decide(actionId, "approve");
  assert.equal((await resume(agent, runId)).text, "Done.");

  assert.deepEqual(ran, [large]);
  assert.deepEqual(named(), Array(4).fill([session, run]));
  assert.equal((await countEvents(server, "model_completed")) - recorded, 4);
});

for (const [order, both] of Object.entries({
  "guard, then guardModel": (agent, own, model) => guardModel(guard(agent, own), model),
  "guardModel, then guard": (agent, own, model) => guard(guardModel(agent, model), own),
})) {
  test(`${order}: the options of both apply, once`, async (t) => {
    provider.script({ calls: [{ name: "refund", arguments: small }] }, { text: "Done." });
    const named = watchHeaders(t);
    const session = randomUUID();
    const origins = [];
    const onEvent = ({ data }, origin) => void (data.final && origins.push(origin));
    const { tool, ran } = spyTool();
    const bare = newAgent({ model: guardedModel, tools: { refund: tool } });
    const { runId } = await register(both(bare, { client, session }, { onEvent })).generate("Go.");

    assert.deepEqual(ran, [small]);
    assert.deepEqual(named(), Array(2).fill([session, runId]));
    assert.deepEqual(origins, Array(2).fill({ session, run: runId }));
  });
}

test("a step that goes to another provider gets no header, and guard records it", async () => {
  provider.script({ calls: [{ name: "refund", arguments: small }] }, { text: "Done." });
  const recorded = await countEvents(server, "model_completed");
  const bare = newAgent({ model: guardedModel, tools: { refund: spyTool().tool } });
  const prepareStep = ({ stepNumber }) => (stepNumber ? { model: direct } : undefined);
  await register(guard(bare, { client })).generate("Go.", { prepareStep });

  assert.equal(provider.requests[1].headers.authorization, "Bearer the-provider-key");
  for (const { headers } of provider.requests) {
    assert.ok(!JSON.stringify(headers).includes("x-wardkey"));
    assert.ok(!JSON.stringify(headers).includes(guardedKey));
  }
  assert.equal((await countEvents(server, "model_completed")) - recorded, 2);
});

test("a fallback model is not asked what the gateway blocked", async () => {
  provider.script();
  const { agent } = setUp({ model: [{ model: models.Chat }, { model: direct }] });
  assert.equal((await agent.generate("This is forbidden.")).tripwire.processorId, "words");
  assert.deepEqual(provider.requests, []);
});

for (const [protocol, model] of Object.entries(models)) {
  for (const [mode, run] of Object.entries(runs)) {
    test(`${protocol}, ${mode}: a fallback model is not asked for calls that were refused`, async () => {
      provider.script(...Array(4).fill({ calls: [{ name: "refund", arguments: huge }] }));
      const { agent, ran } = setUp({ model: [{ model }, { model: direct }] });
      const error = await run(agent, "Go.").then(
        (output) => output.error,
        (thrown) => thrown,
      );
      assert.deepEqual([error?.code, provider.requests.length, ran], ["calls_refused", 4, []]);
    });
  }
}

test("a model that hides its address is the gateway's only if isGateway says so", async (t) => {
  const inner = new ModelRouterLanguageModel(models.Chat);
  const doStream = (call) => inner.doStream(call);
  const model = {
    specificationVersion: "v2",
    provider: "own",
    modelId: "m",
    supportedUrls: {},
    doStream,
  };
  const named = watchHeaders(t);
  provider.script();
  await runs.stream(setUp({ model }).agent, "Go.");
  const { agent, session } = setUp({ model }, { isGateway: ({ provider }) => provider === "own" });
  const { runId } = await runs.stream(agent, "Go.");
  assert.deepEqual(named(), [
    [null, null],
    [session, runId],
  ]);
});

test("an onEvent that throws is a warning, and the run goes on", async (t) => {
  provider.script({ text: "Hello." });
  const warn = t.mock.method(process, "emitWarning", () => {});
  const { agent } = setUp({ model: models.Chat }, { onEvent: () => Promise.reject("a fault") });
  assert.equal((await agent.generate("Go.")).text, "Hello.");
  assert.match(warn.mock.calls[0].arguments[0], /onEvent handler threw a fault/);
});
