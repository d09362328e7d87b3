import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import test from "node:test";
import { Agent } from "@mastra/core/agent";
import { MCPClient } from "@mastra/mcp";
import { startGateway } from "./support/gateway.js";

const gateway = await startGateway({ holdSeconds: 0 });

/** A model that makes these calls, one a step, and then says what it was told of them. */
function scripted(calls) {
  const usage = { inputTokens: 1, outputTokens: 1, totalTokens: 2 };
  return {
    specificationVersion: "v2",
    provider: "script",
    modelId: "scripted",
    supportedUrls: {},
    async doGenerate({ prompt }) {
      const results = prompt
        .filter(({ role }) => role === "tool")
        .flatMap(({ content }) => content);
      if (results.length === calls.length) {
        const text = JSON.stringify(results.map(({ output }) => JSON.stringify(output.value)));
        return { content: [{ type: "text", text }], finishReason: "stop", usage, warnings: [] };
      }
      const [tool, input] = calls[results.length];
      const call = {
        type: "tool-call",
        toolCallId: randomUUID(),
        toolName: `wardkey_${tool}`,
        input: JSON.stringify(input),
      };
      return { content: [call], finishReason: "tool-calls", usage, warnings: [] };
    },
  };
}

/** Connects with Mastra's defaults. `run` has an agent make calls, and gives what its model heard. */
async function connect(t, door) {
  const session = await gateway.admit("piped", door);
  const mcp = new MCPClient({ id: randomUUID(), servers: { wardkey: session.way } });
  t.after(() => mcp.disconnect());
  const tools = await mcp.listTools();
  assert.equal(mcp.getServerProtocolVersions().wardkey, "2026-07-28");

  async function run(...calls) {
    const model = scripted(calls);
    const agent = new Agent({ id: "clerk", name: "Clerk", instructions: "Help.", model, tools });
    return JSON.parse((await agent.generate("Go on.")).text);
  }
  return { session, run };
}

for (const door of ["/mcp", "bridge"]) {
  test(`an agent's model reads results, without the secret (${door})`, async (t) => {
    const { session, run } = await connect(t, door);
    const [echo, weather, env] = await run(
      ["piped_echo", { message: "hello" }],
      ["piped_get-structured-content", { location: "New York" }],
      ["piped_get-env", {}],
    );

    assert.match(echo, /Echo: hello/);
    assert.match(weather, /Cloudy/);
    assert.match(env, /API_TOKEN\W+secret removed/);
    assert.deepEqual(await session.states(), ["returned", "returned", "returned"]);
  });

  test(`an agent is told that a write is pending, and later runs it once (${door})`, async (t) => {
    const { session, run } = await connect(t, door);
    const { edit, marks } = gateway.tally();
    const call = ["files_edit_file", edit];

    const [held] = await run(call);
    const action = await session.action("pending");
    assert(held.includes(action.review_url), held);
    assert.equal(marks(), 0);

    await gateway.approve(action);
    const [first, second] = await run(call, call);
    assert.match(first, /\+\+end/);
    assert.match(second, /\+\+end.*already run/);
    assert.equal(marks(), 1);
    assert.deepEqual(await session.states(), ["returned"]);
  });

  test(`an agent is told why a write is denied, and carries on (${door})`, async (t) => {
    const { session, run } = await connect(t, door);
    const { path } = gateway.tally();
    const [denial] = await run(["files_move_file", { source: path, destination: `${path}.old` }]);

    assert.match(denial, /Files stay where they are/);
    assert(existsSync(path));
    assert.deepEqual(await session.states(), ["denied"]);
  });
}
