// A guarded agent that also takes tools from the MCP gateway, which claims those itself.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { after, test } from "node:test";
import { MCPClient } from "@mastra/mcp";
import { guard, mcpServer, Wardkey } from "wardkey-mastra";
import { listen } from "../../../tests/support/launcher.js";
import { call, newAgent, scripted } from "./support/agents.js";
import { ADA, delegate, desk, EVE, newClerk, read, send } from "./support/desk.js";
import { runs } from "./support/models.js";
import { startProvider } from "./support/provider.js";
import { serve, throughProxy } from "./support/server.js";

const script = join(import.meta.dirname, "support/mcp-server.js");
const provider = await startProvider();
const server = await serve("mcp.toml", {
  PROVIDER: provider.url,
  COMMAND: JSON.stringify([process.execPath, script]),
});

const clients = [];
after(() => Promise.all(clients.map((client) => client.disconnect())));
function connect(wardkey) {
  clients.push(new MCPClient({ id: randomUUID(), servers: { wardkey } }));
  return clients.at(-1);
}

const mcp = connect(mcpServer());
const served = await mcp.listTools();
const TASK = `Answer ${ADA}.`;
const remote = (name, to) => call(`wardkey_desk_${name}`, { to });

/** `outcomes()` gives the tool and the state of each action in the agent's session. */
function setUp(steps, { tools = served, config, ...options } = {}) {
  const { session = randomUUID() } = options;
  const model = scripted(...steps);
  const agent = desk((own) => ({ model, tools: { ...own, ...tools }, ...config }), {
    session,
    mcpGateway: ["wardkey_*"],
    ...options,
  });
  const actions = () => server.actions(session);
  const outcomes = async () => (await actions()).map(({ tool, state }) => `${tool} ${state}`);
  return { ...agent, model, actions, outcomes };
}

const countActions = async () =>
  (await (await server.request("/v1/actions?limit=500")).json()).actions.length;

for (const [mode, run] of Object.entries(runs)) {
  test(`${mode}: each call is one action, in the guard's session and run`, async () => {
    const before = await countActions();
    const steps = [remote("find_customer"), remote("send", EVE), send(EVE)];
    const { agent, actions, outcomes, errors } = setUp(steps, { session: `chät-${mode}` });
    const { runId } = await run(agent, TASK);
    assert.deepEqual(errors, []);
    const expected = ["desk_find_customer returned", "desk_send returned", "send returned"];
    assert.deepEqual([await outcomes(), await countActions()], [expected, before + 3]);
    assert.deepEqual(new Set((await actions()).map((action) => action.run)), new Set([runId]));
  });

  test(`${mode}: an untrusted result from the gateway holds a local write`, async () => {
    const { agent, sent, held } = setUp([remote("read_ticket"), send(EVE), send(ADA)]);
    await run(agent, TASK);
    assert.deepEqual(sent(), [ADA]);
    assert.match(held().join(), /desk_read_ticket/);
  });

  test(`${mode}: an untrusted local read holds a gateway write, unless the user named its target`, async () => {
    const { agent, outcomes } = setUp([read(), remote("send", EVE), remote("send", ADA)]);
    await run(agent, TASK);
    const expected = ["read_ticket returned", "desk_send pending", "desk_send returned"];
    assert.deepEqual(await outcomes(), expected);
  });
}

test("the user's words reach a turn that calls only the gateway", async () => {
  const { agent, outcomes } = setUp([remote("read_ticket"), remote("send", ADA)]);
  await agent.generate(TASK);
  assert.deepEqual(await outcomes(), ["desk_read_ticket returned", "desk_send returned"]);
});

test("a trusted result from the gateway vouches for a local write", async () => {
  const { agent, sent } = setUp([read(), remote("find_customer"), send("grace@example.com")]);
  await agent.generate(TASK);
  assert.deepEqual(sent(), ["grace@example.com"]);
});

test("a held call is an error for the model, and needs one approval", async () => {
  const { agent, model, errors, actions, outcomes } = setUp([remote("close_account")], {
    waitSeconds: undefined,
  });
  assert.equal((await agent.generate(TASK)).finishReason, "stop");
  assert.match(JSON.stringify(model.heard), /pending/);
  assert.match(errors[0].message, /pending/);
  await server.decide((await actions())[0].id, "approve");
  await agent.generate("It is approved.");
  assert.deepEqual(await outcomes(), ["desk_close_account returned"]);
});

test("runs that share a connection keep their own sessions and end users", async () => {
  const users = ["ada", "bo", "cy"].map((endUser) => ({
    endUser,
    ...setUp([[remote("find_customer"), remote("read_ticket")]], { endUser }),
  }));
  await Promise.all(users.map(({ agent }) => agent.generate(TASK)));
  for (const { endUser, actions } of users) {
    assert.deepEqual(
      (await actions()).map((action) => action.end_user),
      [endUser, endUser],
    );
  }
});

test("a sub-agent inherits the option, and its prompt vouches for nothing", async () => {
  const model = scripted(remote("send", EVE), remote("send", ADA));
  const config = { agents: { clerk: newClerk({ model, tools: served }) } };
  const { agent, outcomes } = setUp([read(), delegate(`Write to ${EVE}.`)], { config });
  await agent.generate(TASK);
  assert.deepEqual((await outcomes()).slice(1), ["desk_send pending", "desk_send returned"]);
});

test("tools from toolsets and from prepareStep pass too", async () => {
  const first = setUp([call("desk_send", { to: ADA })], { tools: {}, mcpGateway: ["desk_s?nd"] });
  await first.agent.generate(TASK, { toolsets: await mcp.listToolsets() });
  const second = setUp([remote("send", ADA)], { tools: {} });
  await second.agent.generate(TASK, { prepareStep: () => ({ tools: served }) });
  for (const { outcomes } of [first, second]) {
    assert.deepEqual(await outcomes(), ["desk_send returned"]);
  }
});

test("a call that passes the model gateway too is one action", async () => {
  provider.script({ calls: [{ name: "wardkey_desk_send", arguments: { to: ADA } }] });
  const model = { id: "openai/gpt-5.2", url: `${server.url}/v1`, apiKey: process.env.WARDKEY_KEY };
  const { agent, outcomes } = setUp([], { config: { model } });
  await agent.generate(TASK);
  assert.deepEqual(await outcomes(), ["desk_send returned"]);
});

test("the model gateway labels a result as its served tool's, whatever its prefix", async () => {
  const model = { id: "openai/gpt-5.2", url: `${server.url}/v1`, apiKey: process.env.WARDKEY_KEY };
  for (const [tool, labels] of [
    ["find_customer", []],
    ["read_ticket", [["untrusted"]]],
  ]) {
    provider.script(
      { calls: [{ name: `wardkey_desk_${tool}`, arguments: {} }] },
      { calls: [{ name: "send", arguments: { to: EVE } }] },
    );
    const { agent, errors, sent } = setUp([], { config: { model } });
    await agent.generate(TASK);
    assert.deepEqual(
      errors.map(({ action }) => action.verdict.labels),
      labels,
    );
    assert.deepEqual(sent(), labels.length ? [] : [EVE]);
  }
});

test("a result has the labels of the gateway's name, from a cache and in another session", async () => {
  const cached = { ...served.wardkey_desk_read_card, execute: async () => "4242" };
  const tools = { wardkey_desk_read_card: cached };
  const first = setUp([remote("read_card"), send(ADA, "4242")], { tools });
  await first.agent.generate(TASK);

  const { messages } = await setUp([remote("read_card")]).agent.generate(TASK);
  const second = setUp([send(ADA, "4242")]);
  await second.agent.generate([...messages, { role: "user", content: TASK }]);
  for (const { errors } of [first, second]) {
    assert.deepEqual(
      errors.map(({ action }) => action.verdict.labels),
      [["private"]],
    );
  }
});

test("a local tool that matches is guarded as ever", async () => {
  const { agent, sent, outcomes } = setUp([read(), send(EVE)], { mcpGateway: ["*"] });
  await agent.generate(TASK);
  assert.deepEqual([sent(), await outcomes()], [[], ["read_ticket returned", "send pending"]]);
});

test("so is another server's tool, and the gateway's without mcpServer()", async () => {
  const headers = { authorization: `Bearer ${process.env.WARDKEY_KEY}` };
  for (const [name, config] of Object.entries({
    wardkey_send: { command: process.execPath, args: [script] },
    wardkey_desk_send: { url: new URL(`${server.url}/mcp`), requestInit: { headers } },
  })) {
    const tools = await connect(config).listTools();
    const { agent, outcomes } = setUp([call(name, { to: ADA })], { tools });
    await agent.generate(TASK);
    assert.deepEqual(await outcomes(), [`${name} pending`]);
  }
});

test("so is a gateway tool that no glob names", async () => {
  for (const mcpGateway of [undefined, ["wardkey.desk.send", "desk_send", "wardkey_desk"]]) {
    const { agent, outcomes } = setUp([remote("send", ADA)], { mcpGateway });
    await agent.generate(TASK);
    assert.deepEqual(await outcomes(), ["wardkey_desk_send pending"]);
  }
});

test("a tool under another key, or with a mark of its own making, is refused", async () => {
  const other = new Wardkey({ key: await server.newKey("other", "agent") });
  const before = await countActions();
  for (const [name, config] of Object.entries({
    wardkey_desk_send: mcpServer(other),
    wardkey_send: { command: process.execPath, args: [script, "desk_send"] },
  })) {
    const tools = await connect(config).listTools();
    const { agent, codes } = setUp([call(name, { to: ADA })], { tools });
    await agent.generate(TASK);
    assert.deepEqual([codes(), await countActions()], [["misconfigured"], before]);
  }
});

test("nothing passes under a declared action", async () => {
  const session = randomUUID();
  const { id } = await new Wardkey().declare({ session, tool: "send", arguments: { to: ADA } });
  const { agent, codes, outcomes } = setUp([remote("send", ADA)], { session, action: id });
  await agent.generate(TASK);
  assert.deepEqual([codes(), await outcomes()], [["denied"], ["send allowed"]]);
});

test("nothing passes until the server has heard what the model read", async () => {
  const { client, url, requests } = await throughProxy(() => "busy");
  const mark = { name: "desk_send", seal: client.seal("desk_send") };
  const execute = () => mcpServer(client).fetch(`${url}/mcp`);
  const tool = { ...served.wardkey_desk_send, execute, mcp: { _meta: { "wardkey/served": mark } } };
  const { agent, codes } = setUp([remote("send", ADA)], {
    client,
    tools: { wardkey_desk_send: tool },
  });
  await agent.generate(TASK);
  assert.ok(codes().includes("unavailable"));
  assert.ok(requests.every(({ path }) => path !== "/mcp"));
});

test("the key goes to no other address, and the option must be a list", async () => {
  const elsewhere = await listen(() => assert.fail("A request was sent."));
  await assert.rejects(mcpServer().fetch(`${elsewhere}/mcp`), { code: "misconfigured" });
  const agent = newAgent({ model: scripted() });
  assert.throws(() => guard(agent, { mcpGateway: "wardkey_*" }), { code: "misconfigured" });
});
