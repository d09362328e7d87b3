import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { RequestContext } from "@mastra/core/request-context";
import { Memory } from "@mastra/memory";
import { guardModel } from "wardkey-mastra";
import { newAgent, scripted } from "./support/agents.js";
import { ADA, delegate, desk, newClerk, newThread, send } from "./support/desk.js";
import { runs } from "./support/models.js";
import { startProvider } from "./support/provider.js";
import { serve, throughProxy } from "./support/server.js";

const provider = await startProvider();
const server = await serve("sessions.toml", { PROVIDER: provider.url });

const endUser = ({ requestContext }) => requestContext.get("customer");
const as = (customer) => ({ requestContext: new RequestContext([["customer", customer]]) });

test("a session refuses a second end user, and a function that finds none", async () => {
  const { agent, sent, codes } = desk({}, { session: randomUUID(), endUser });
  await agent.generate("Go.", { ...as("ada"), model: scripted(send(ADA)) });
  await agent.generate("Go.", { ...as("eve"), model: scripted(send(ADA)) });
  assert.deepEqual(sent(), [ADA]);
  assert.deepEqual(new Set(codes()), new Set(["foreign_session", "response_not_recorded"]));
  await assert.rejects(agent.generate("Go."), /`endUser` is empty/);
});

test("a thread's session is its resource's, in sub-agents too", async () => {
  const { client, requests } = await throughProxy();
  const config = (tools) => ({
    memory: new Memory(),
    model: scripted(delegate("Send.")),
    agents: { clerk: newClerk({ tools, model: scripted(send(ADA)) }) },
  });
  const owners = () =>
    new Set(
      requests
        .splice(0)
        .filter(({ path }) => /(actions|inputs|recalls)$/.test(path))
        .map(({ body }) => body.end_user),
    );
  const memory = newThread();
  await desk(config, { client }).agent.generate("Go.", { memory });
  assert.deepEqual(owners(), new Set([memory.resource]));
  await desk(config, { client, session: randomUUID() }).agent.generate("Go.", { memory });
  assert.deepEqual(owners(), new Set([undefined]));
});

const apiKey = process.env.WARDKEY_KEY;
for (const [door, [model, options]] of Object.entries({
  gateway: [{ id: "openai/gpt-5.2", url: `${server.url}/v1`, apiKey }, {}],
  pipeline: [scripted(), { pipeline: "screen" }],
})) {
  for (const [mode, run] of Object.entries(runs)) {
    test(`${door}, ${mode}: another end user's run fails`, async () => {
      provider.script({ text: "Hello." });
      const session = randomUUID();
      const agent = guardModel(newAgent({ model }), { session, endUser, ...options });
      await run(agent, "Go.", as("adá"));
      await assert.rejects(run(agent, "Go.", as("eve")), { code: "foreign_session" });
    });
  }
}
