import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { Memory } from "@mastra/memory";
import { guard, guardModel, UnavailableError } from "wardkey-mastra";
import { z } from "zod";
import { listen } from "../../../tests/support/launcher.js";
import { call, large, newAgent, register, scripted, small, spyTool } from "./support/agents.js";
import { countEvents, eventChunks, runs } from "./support/models.js";
import { startProvider } from "./support/provider.js";
import { serve, throughProxy } from "./support/server.js";

/** What the processor `own` answers in each phase. */
let answers = {};
const ENDPOINT = await listen(async (request, response) => {
  const asked = await json(request);
  response.setHeader("content-type", "application/json");
  response.end(JSON.stringify(answers[asked.phase]?.(asked) ?? {}));
});

const provider = await startProvider();
const server = await serve("pipelines.toml", { ENDPOINT });
Object.assign(process.env, { ANTHROPIC_BASE_URL: provider.url, ANTHROPIC_API_KEY: "provider-key" });

const chat = { id: "openai/gpt-5.2", url: provider.url, apiKey: "provider-key" };
const models = {
  Chat: chat,
  Responses: { ...chat, api: "responses" },
  Messages: "anthropic/claude-sonnet-4-5",
};
const EMAIL = "pat@example.com";
const PIXEL =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const PLACEHOLDER = /\[EMAIL_\w+\]/;
const sent = (index) => JSON.stringify(provider.requests[index].body);

function setUp(pipeline, { own = {}, model = chat, execute, ...options } = {}) {
  answers = own;
  const events = [];
  const { tool, ran } = spyTool({ execute });
  const agent = newAgent({
    model,
    tools: { refund: tool, lookup: spyTool({ id: "lookup" }).tool },
  });
  guardModel(agent, { pipeline, onEvent: (event) => void events.push(event), ...options });
  const of = (type) => events.filter((event) => event.type === type);
  return { agent: register(agent), events, of, ran };
}

for (const [mode, run] of Object.entries(runs)) {
  for (const [protocol, model] of Object.entries(models)) {
    test(`${protocol}, ${mode}: the model reads no address, and the tool gets the real one`, async () => {
      const { agent, ran } = setUp("pii", { model, execute: () => ({ told: EMAIL }) });
      provider.script({ text: "Hello." });
      await run(agent, `I am ${EMAIL}.`);
      const [order] = sent(0).match(PLACEHOLDER);

      provider.script(
        { calls: [{ name: "refund", arguments: { order, amount: 1 } }] },
        { text: "Write to lee@example.org today." },
      );
      const output = await run(agent, `I am ${EMAIL}.`);
      assert.deepEqual(ran, [{ order: EMAIL, amount: 1 }]);
      assert.match(output.text, /^Write to \[EMAIL_\w+\] today\.$/);
      assert.doesNotMatch(JSON.stringify(output), /lee@/);
      assert.match(sent(1), /told[\\":]+\[EMAIL_/);
      assert.doesNotMatch(JSON.stringify(provider.requests), /pat@|x-wardkey/);
      assert.ok(!JSON.stringify(provider.requests).includes(process.env.WARDKEY_KEY));
    });
  }

  test(`${mode}: a step's model, tools and messages are the pipeline's`, async () => {
    const input_step = () => ({
      model: "gpt-5.4-mini",
      tools: ["lookup"],
      add: [
        { role: "system", text: "Be brief." },
        { role: "user", text: "Hurry." },
      ],
      events: [{ type: "note", data: { seen: true } }],
    });
    const { agent, events } = setUp("own", { own: { input_step } });
    provider.script({ text: "Hello." });
    const { chunks } = await run(agent, "Go.");

    const [{ body, headers }] = provider.requests;
    assert.deepEqual([body.model, headers.authorization], ["gpt-5.4-mini", "Bearer provider-key"]);
    assert.deepEqual(
      body.tools.map((tool) => tool.function.name),
      ["lookup"],
    );
    assert.deepEqual(
      body.messages.map(({ content }) => content),
      ["Help.", "Be brief.", "Go.", "Hurry."],
    );
    assert.deepEqual(events, [{ type: "note", processor: "own", data: { seen: true } }]);
    if (chunks) assert.deepEqual(eventChunks(chunks), events);
  });

  test(`${mode}: a call to a hidden tool does not run`, async () => {
    const { agent, of, ran } = setUp("own", { own: { input_step: () => ({ tools: [] }) } });
    provider.script({ calls: [{ name: "refund", arguments: small }] });
    const { text, finishReason } = await run(agent, "Go.");
    assert.equal(provider.requests[0].body.tools, undefined);
    assert.match(text, /withheld the call to refund/);
    assert.deepEqual([ran, finishReason, of("withheld")[0].data.tool], [[], "stop", "refund"]);
  });

  for (const phase of ["input", "output_step"]) {
    const own = { [phase]: () => ({ abort: { reason: "no good", metadata: { score: 3 } } }) };

    test(`${mode}: a hard abort in ${phase} is a tripwire, and no tool runs`, async () => {
      const { agent, of, ran } = setUp("own", { own });
      provider.script({ text: "Rejected.", calls: [{ name: "refund", arguments: small }] });
      const output = await run(agent, "Go.");

      const details = { phase, reason: "no good", metadata: { score: 3 } };
      assert.deepEqual([output.tripwire.processorId, output.tripwire.metadata], ["own", details]);
      assert.match(output.tripwire.reason, /no good/);
      assert.deepEqual(of("abort"), [{ type: "abort", processor: "own", data: details }]);
      assert.deepEqual([ran, provider.requests.length], [[], phase === "input" ? 0 : 1]);
      assert.doesNotMatch(JSON.stringify(output), /Rejected/);
    });

    test(`${mode}: a soft abort in ${phase} is readable text, and no tool runs`, async () => {
      const { agent, ran } = setUp("polite", { own });
      provider.script({ text: "Rejected.", calls: [{ name: "refund", arguments: small }] });
      const { text, finishReason, tripwire } = await run(agent, "Go.");
      assert.deepEqual(
        [text, finishReason, tripwire, ran],
        ["Not here.", "content-filter", undefined, []],
      );
    });
  }

  const output_step = ({ messages }) =>
    messages.some((message) => message.new && message.text === "Rejected.")
      ? { retry: "Try less." }
      : {};

  test(`${mode}: a rejected attempt is never seen, and its tool never runs`, async () => {
    const { agent, of, ran } = setUp("own", { own: { output_step } });
    provider.script(
      { text: "Rejected.", calls: [{ name: "refund", arguments: large }] },
      { calls: [{ name: "refund", arguments: small }] },
      { text: "Done." },
    );
    const output = await run(agent, "Go.", { includeRawChunks: true });

    assert.deepEqual([output.text, output.steps.length, ran], ["Done.", 2, [small]]);
    assert.doesNotMatch(JSON.stringify(output), /Rejected/);
    const [rejected, feedback] = provider.requests[1].body.messages.slice(-2);
    assert.deepEqual(rejected, { role: "assistant", content: "Rejected." });
    assert.match(feedback.content, /Try less\./);
    assert.equal(of("retry").length, 1);
  });

  test(`${mode}: retries end at the pipeline's limit`, async () => {
    const { agent } = setUp("own", { own: { output_step } });
    provider.script(...Array(5).fill({ text: "Rejected." }));
    const { tripwire, text } = await run(agent, "Go.");
    assert.deepEqual([tripwire.processorId, text, provider.requests.length], ["own", "", 2]);
  });

  test(`${mode}: structured output gets no footer`, async () => {
    provider.script({ text: '{"ok":true}' });
    const structuredOutput = { schema: z.object({ ok: z.boolean() }) };
    const { object, text } = await run(setUp("live").agent, "Go.", { structuredOutput });
    assert.deepEqual([object, text], [{ ok: true }, '{"ok":true}']);
  });

  for (const route of ["request", "reply"]) {
    test(`${mode}: with no answer to the ${route}, the run fails and no tool runs`, async () => {
      const fault = ({ path }) => (path.endsWith(route) ? "drop request" : undefined);
      const { client } = await throughProxy(fault);
      const { agent, ran } = setUp("own", { client });
      provider.script({ text: "Unchecked.", calls: [{ name: "refund", arguments: small }] });
      const error = await run(agent, "Go.").catch((error) => error);

      assert.ok(error instanceof UnavailableError);
      assert.doesNotMatch(JSON.stringify(error.chunks ?? []), /Unchecked/);
      assert.deepEqual([ran, provider.requests.length], [[], route === "request" ? 0 : 1]);
    });
  }
}

test("a reply that is not held streams live, and the footer follows it", async () => {
  const seen = Promise.withResolvers();
  const script = provider.script({ text: "First. Second.", pause: "First. " });
  seen.promise.then(() => script.resume());
  const onChunk = ({ type }) => type === "text-delta" && seen.resolve();
  const options = { abortSignal: AbortSignal.timeout(20_000) };
  const { text } = await runs.stream(setUp("live").agent, "Go.", options, onChunk);
  assert.match(text, /^First\. Second\.\n\nWritten by a model\.$/);
});

test("memory keeps neither a rejected attempt nor an event", async () => {
  const rejections = [{ retry: "Try less." }];
  answers = { output_step: () => rejections.pop() };
  provider.script({ text: "Rejected." }, { text: "Accepted." });
  const memory = new Memory();
  const agent = register(guardModel(newAgent({ model: chat, memory }), { pipeline: "own" }));
  const { chunks } = await runs.stream(agent, "Go.", { memory: { thread: "t", resource: "r" } });

  assert.equal(eventChunks(chunks)[0].type, "retry");
  const saved = JSON.stringify(await memory.recall({ threadId: "t" }));
  assert.match(saved, /Accepted\./);
  assert.doesNotMatch(saved, /Rejected|Try less|data-wardkey/);
});

test("the cost comes from the model's usage", async () => {
  for (const model of Object.values(models)) {
    provider.script({ text: "Hello." });
    const { agent, of } = setUp("spend", { model });
    await agent.generate("Go.");
    assert.equal(of("cost").at(-1).data.run_usd, 0.002);
  }
});

test("removed messages are gone, and a picture stays", async () => {
  const tool = { toolCallId: "old-call", toolName: "refund" };
  const history = [
    { role: "user", content: "Before." },
    {
      role: "assistant",
      content: [
        { type: "text", text: "Wait." },
        { type: "tool-call", ...tool, input: small },
      ],
    },
    {
      role: "tool",
      content: [{ type: "tool-result", ...tool, output: { type: "text", value: "ok" } }],
    },
    { role: "user", content: [{ type: "image", image: `data:image/png;base64,${PIXEL}` }] },
  ];
  provider.script({ text: "Hello." });
  await setUp("old_calls").agent.generate(history);
  const roles = provider.requests[0].body.messages.map(({ role }) => role);
  assert.deepEqual(roles, ["system", "user", "assistant", "user"]);
  assert.doesNotMatch(sent(0), /old-call/);
  assert.match(sent(0), /Wait\..*base64,iVBOR/);
});

test("edited history is sent as text, not as a reference to the stored original", async () => {
  const providerOptions = { openai: { itemId: "msg_stored" } };
  const history = [
    { role: "user", content: "Who?" },
    { role: "assistant", content: [{ type: "text", text: `It is ${EMAIL}.`, providerOptions }] },
    { role: "user", content: "Again?" },
  ];
  provider.script({ text: "Hello." });
  await setUp("pii", { model: models.Responses }).agent.generate(history);
  assert.match(sent(0), PLACEHOLDER);
  assert.doesNotMatch(sent(0), /msg_stored|pat@/);
});

test("stored reasoning whose call was withheld is not sent again", async () => {
  const providerOptions = { openai: { itemId: "rs_stored" } };
  const content = [
    { type: "reasoning", text: "Hm.", providerOptions },
    { type: "text", text: "Withheld." },
  ];
  const history = [
    { role: "user", content: "Go." },
    { role: "assistant", content },
    { role: "user", content: "Again?" },
  ];
  provider.script({ text: "Hello." });
  await setUp("pii", { model: models.Responses }).agent.generate(history);
  assert.match(sent(0), /Withheld\./);
  assert.doesNotMatch(sent(0), /rs_stored/);
});

test("a model with no provider to ask needs its replacement listed", async () => {
  const own = { input_step: () => ({ model: "cheap" }) };
  const unlisted = setUp("own", { own, model: scripted() });
  await assert.rejects(unlisted.agent.generate("Go."), { code: "misconfigured" });

  provider.script({ text: "From the cheap one." });
  const { agent } = setUp("own", { own, model: scripted(), models: { cheap: chat } });
  assert.equal((await agent.generate("Go.")).text, "From the cheap one.");
});

test("under guard, a sub-agent runs the pipeline and each call is recorded once", async () => {
  const session = randomUUID();
  const recorded = await countEvents(server, "model_completed");
  const { tool, ran } = spyTool();
  const clerk = newAgent({
    id: "clerk",
    description: "Refunds",
    model: chat,
    tools: { refund: tool },
  });
  const model = scripted(call("agent-clerk", { prompt: `Refund ${EMAIL}.` }));
  const agent = guardModel(guard(newAgent({ model, agents: { clerk } }), { session }), {
    pipeline: "pii",
  });
  provider.script({ calls: [{ name: "refund", arguments: small }] }, { text: "Refunded." });
  await register(agent).generate("Go.");

  assert.match(sent(0), PLACEHOLDER);
  assert.deepEqual([ran, (await server.actions(session))[0].state], [[small], "returned"]);
  assert.equal((await countEvents(server, "model_completed")) - recorded, 4);
});

test("nothing skips the pipeline: not a call's own options, an unknown name or an empty one", async () => {
  provider.script({ text: "Hello." });
  const { agent } = setUp("pii");
  await agent.generate(EMAIL, {
    inputProcessors: [],
    outputProcessors: [],
    prepareStep: () => ({ model: chat }),
  });
  assert.doesNotMatch(sent(0), /pat@/);
  await assert.rejects(agent.generateLegacy("Go."), { code: "unsupported" });
  await assert.rejects(setUp("absent").agent.generate("Go."), { code: "unknown_pipeline" });
  assert.throws(() => setUp(undefined), { code: "misconfigured" });
  assert.throws(() => guardModel(agent), { code: "misconfigured" });
  assert.equal(provider.requests.length, 1);
});
