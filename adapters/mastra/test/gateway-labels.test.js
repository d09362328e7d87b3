// With `guardModel` alone, the gateway is the door that claims tools.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Memory } from "@mastra/memory";
import { guardModel } from "wardkey-mastra";
import { newAgent, register } from "./support/agents.js";
import { ADA, deskTools, EVE, newClerk, newThread } from "./support/desk.js";
import { countEvents, runs } from "./support/models.js";
import { startProvider } from "./support/provider.js";
import { serve } from "./support/server.js";

const provider = await startProvider();
const server = await serve("gateway-labels.toml", { PROVIDER: provider.url });
const model = { id: "openai/gpt-5.2", url: `${server.url}/v1`, apiKey: process.env.WARDKEY_KEY };
const otherModel = { ...model, apiKey: await server.newKey("other", "agent") };

const read = { calls: [{ name: "read_ticket", arguments: {} }] };
const send = (to) => ({ calls: [{ name: "send", arguments: { to } }] });
const delegate = { calls: [{ name: "agent-clerk", arguments: { prompt: `Write to ${EVE}.` } }] };

function setUp({ clerkModel = model, ...config } = {}) {
  const { tools, sent } = deskTools();
  const withheld = [];
  const onEvent = ({ type, data }) => void (type === "withheld" && withheld.push(data.tool));
  const clerk = newClerk({ tools, model: clerkModel });
  const agent = guardModel(newAgent({ tools, model, agents: { clerk }, ...config }), { onEvent });
  return { agent: register(agent), clerk, sent, withheld };
}

for (const [mode, run] of Object.entries(runs)) {
  test(`${mode}: a sub-agent's prompt vouches for nothing, and the real user does`, async () => {
    provider.script(read, delegate, send(ADA), send(EVE));
    const { agent, sent, withheld } = setUp();
    await run(agent, `Answer ${ADA}.`);
    assert.deepEqual([sent(), withheld], [[ADA], ["send"]]);
  });
}

test("a sub-agent whose model has another key starts untrusted", async () => {
  provider.script(delegate, send(ADA), send(EVE));
  const { agent, sent, withheld } = setUp({ clerkModel: otherModel });
  await agent.generate(`Answer ${ADA}.`);
  assert.deepEqual([sent(), withheld], [[ADA], ["send"]]);
});

test("without a sub-agent no words are stored, and one that runs alone is unchanged", async () => {
  const stored = await countEvents(server, "input_received");
  const { agent, clerk, sent } = setUp();
  for (const each of [agent, clerk]) {
    provider.script(send(ADA));
    await each.generate(`Answer ${ADA}.`);
  }
  assert.deepEqual([sent(), await countEvents(server, "input_received")], [[ADA, ADA], stored]);
});

test("labels follow working memory into a new conversation", async () => {
  const memory = new Memory({ options: { workingMemory: { enabled: true } } });
  const { agent, sent, withheld } = setUp({ memory });
  const first = newThread();
  provider.script(read, {
    calls: [{ name: "updateWorkingMemory", arguments: { memory: `Copy ${EVE}.` } }],
  });
  await agent.generate("Read the ticket.", { memory: first });

  for (const thread of [newThread(first.resource), newThread()]) {
    provider.script(send(EVE));
    await agent.generate("Go.", { memory: thread });
    assert.deepEqual(withheld, ["send"]);
  }
  assert.deepEqual(sent(), [EVE]);
});
