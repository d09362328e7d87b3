import assert from "node:assert/strict";
import { json } from "node:stream/consumers";
import test from "node:test";
import { eventually, listen } from "../support/launcher.js";
import { button, doubleClick, heading, person, postsOf } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const describe = (name, whose) => ({
  name,
  description: `Works on ${whose} customer.\nAsk first.`,
  inputSchema: { type: "object" },
});

/** Serves Wardkey before an MCP server with two tools. `change` rewords both. */
async function serveCrm() {
  let whose = "one";
  const url = await listen(async (request, response) => {
    if (request.method !== "POST") return response.writeHead(405).end();
    const { id, method } = await json(request);
    if (id === undefined) return response.writeHead(202).end();
    const result = {
      initialize: {
        protocolVersion: "2025-11-25",
        capabilities: { tools: {} },
        serverInfo: { name: "crm", version: "1" },
      },
      "tools/list": { tools: [describe("find", whose), describe("note", whose)] },
    }[method];
    const answer = result ? { result } : { error: { code: -32601, message: "No such method" } };
    response.writeHead(200, { "content-type": "application/json" });
    response.end(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
  });
  const server = await serve({ edit: (config) => `${config}\n[mcp.crm]\nurl = "${url}"\n` });
  const health = () => server.api("/v1/tools");
  const changes = async () => (await health()).changes;
  await eventually("the pins", async () => (await health()).servers[0].status === "up");
  async function change() {
    whose = "every";
    await eventually("the changes", async () => (await changes()).length === 2);
  }
  return { ...server, change, changes };
}

test("a changed tool appears in the open queue, with the changed word marked", async (t) => {
  const server = await serveCrm();
  const page = await person(t, server, "ann");
  await page.goto("/tools");
  await heading(page, "No change waits").waitFor();

  await server.change();

  const changed = page.getByRole("article").filter({ hasText: "crm_find" });
  await changed.waitFor();
  await page.getByRole("link", { name: "Changed tools 2 waiting" }).waitFor();
  assert.equal(await heading(page, "No change waits").isVisible(), false);
  assert.deepEqual(await changed.locator("mark").allTextContents(), ["one", "every"]);
  assert.doesNotMatch(await changed.textContent(), /\\n/);
});

test("a double click accepts one change, and not the next", async (t) => {
  const server = await serveCrm();
  await server.change();
  const page = await person(t, server, "bo");
  await page.goto("/tools");
  const posts = postsOf(page);

  await doubleClick(button(page, "Accept the change").first(), () =>
    page.getByRole("main").getByText("Accepted by bo").waitFor(),
  );

  await page.reload();
  assert.deepEqual(posts, ["/tools"]);
  assert.equal((await server.changes()).length, 1);
});
