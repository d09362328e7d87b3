import assert from "node:assert/strict";
import { test } from "node:test";
import { guardModel, heldCalls, resume, Wardkey } from "wardkey-mastra";
import { call, newAgent, register, scripted } from "./support/agents.js";
import { ADA, delegate, desk, deskTools, newClerk, send } from "./support/desk.js";
import { runs } from "./support/models.js";
import { startProvider } from "./support/provider.js";
import { serve, throughProxy } from "./support/server.js";

const provider = await startProvider();
const server = await serve("sessions.toml", { PROVIDER: provider.url });
const url = `${server.url}/v1`;
const newClient = async (name) => new Wardkey({ key: await server.newKey(name, "agent") });
const [oneCall, fewTokens] = await Promise.all(["one_call", "few_tokens"].map(newClient));
const apiKey = await server.newKey("two_steps", "agent");
const twoSteps = new Wardkey({ key: apiKey });
Object.assign(process.env, {
  OPENAI_BASE_URL: url,
  OPENAI_API_KEY: apiKey,
  ANTHROPIC_BASE_URL: url,
  ANTHROPIC_API_KEY: apiKey,
});

const sends = (count) => Array.from({ length: count }, (_, index) => send(`${index}${ADA}`));
const causes = (errors) => errors.map(({ action }) => action.verdict.cause);

test("a response is charged before its calls are judged", async () => {
  const { agent, sent, errors } = desk({ model: scripted(...sends(3)) }, { client: fewTokens });
  await agent.generate("Go.");
  assert.deepEqual([sent().length, causes(errors)], [2, ["over_budget"]]);
});

test("a call that a pipeline has charged is not charged again", async () => {
  const { client, requests } = await throughProxy();
  await guardModel(desk({}, { client }).agent, { pipeline: "screen" }).generate("Go.");
  assert.equal(requests.at(-1).body.charged, true);

  const { agent, sent } = desk({ model: scripted(...sends(2)) }, { client: twoSteps });
  await guardModel(agent, { pipeline: "screen" }).generate("Go.", { maxSteps: 2 });
  assert.equal(sent().length, 2);
});

test("a sub-agent and a resume share the budget, and no handler means a warning", async (t) => {
  const warn = t.mock.method(process, "emitWarning", () => {});
  const { agent, sent } = desk(
    (tools) => ({
      tools: { unknown: tools.lookup },
      model: scripted(call("unknown", {}), delegate("Send.")),
      agents: { clerk: newClerk({ tools, model: scripted(send(ADA)) }) },
    }),
    { client: oneCall, waitSeconds: undefined, onError: undefined },
  );
  const { runId } = await agent.generate(`Answer ${ADA}.`);
  await server.decide((await heldCalls(agent))[0].actionId, "approve");
  await resume(agent, runId);
  assert.deepEqual(sent(), []);
  assert.match(warn.mock.calls.at(-1).arguments[0].message, /^Wardkey:.*denied.*tool_calls/);
});

const direct = { id: "openai/gpt-5.2", url: provider.url, apiKey: "the-provider-key" };
for (const [door, [model, options]] of Object.entries({
  Responses: ["openai/gpt-5.2"],
  Chat: [{ id: "openai/gpt-5.2", url, apiKey }],
  Messages: ["anthropic/claude-sonnet-4-5"],
  pipeline: [direct, { pipeline: "screen" }],
})) {
  for (const [mode, run] of Object.entries(runs)) {
    test(`${door}, ${mode}: a spent budget ends the run, with no retry or fallback`, async (t) => {
      provider.script(...Array(4).fill({ calls: [{ name: "lookup", arguments: {} }] }));
      const spy = t.mock.method(globalThis, "fetch");
      const { tools } = deskTools();
      const agent = newAgent({ tools, model: [{ model }, { model: direct }] });
      guardModel(agent, { client: twoSteps, ...options });
      await assert.rejects(run(register(agent), "Go."), { code: "over_budget", message: /steps/ });

      assert.equal(provider.requests.length, 2);
      const answers = await Promise.all(spy.mock.calls.map(({ result }) => result));
      assert.equal(answers.filter(({ ok }) => !ok).length, 1);
    });
  }
}
