// Wardkey in front of the notes server, with its agents and the people who open its links.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { eventually, startServer } from "../../support/launcher.js";
import { startNotes } from "./mcp-notes.js";

const configOf = (url, oauth) => `
[mcp.notes]
url = "${url}"
${oauth ? `oauth = ${oauth}` : ""}

[agents]
support.budget.repeats = 1000
sales.budget.repeats = 1000

[tools]
notes_whoami = { effect = "read", output = "trusted" }
notes_echo_token = { effect = "read", output = "trusted" }
notes_fail_with_token = { effect = "read", output = "trusted" }
notes_add = { effect = "write", output = "trusted", undo = { tool = "notes_retract", args = { text = "args.text" } } }
notes_retract = { effect = "write", output = "trusted" }
notes_publish = { effect = "write", output = "trusted" } # No rule allows it, so it waits for a review.

[[rules]]
id = "notes"
tools = ["notes_add", "notes_retract"]
then = "allow"
`;

export const textOf = ({ content }) => content.map(({ text }) => text).join("\n");

/** The link in a refused call's result. */
export function linkIn(result) {
  const link = textOf(result).match(/http:\S+\/connect\?link=\S+/)?.[0];
  assert(result.isError && link, `No link in: ${textOf(result)}`);
  return link;
}

/** As much of a browser as a link needs: it keeps Wardkey's cookie. */
export function newBrowser() {
  let cookie = "";
  async function open(url) {
    const response = await fetch(url, { headers: { cookie }, redirect: "manual" });
    cookie = response.headers.getSetCookie()[0]?.split(";")[0] ?? cookie;
    return { status: response.status, text: await response.text() };
  }

  /** Opens the link, and gives the address that its button leads to. */
  async function begin(link) {
    const { status, text } = await open(link);
    assert.equal(status, 200, text);
    return new URL(text.match(/href="([^"]+)">Continue to/)[1].replaceAll("&amp;", "&"));
  }

  return { open, begin, grant: async (link, account) => allow(await begin(link), account) };
}

/** Signs in at the authorization server, and gives the address that it sends the browser back to. */
async function allow(authorization, account) {
  const form = await (await fetch(authorization)).text();
  const request = form.match(/name="request" value="(\d+)"/)[1];
  const consent = new URL(`/consent?${new URLSearchParams({ request, account })}`, authorization);
  return new URL((await fetch(consent, { redirect: "manual" })).headers.get("location"));
}

export async function connect(link, account) {
  const browser = newBrowser();
  const { status, text } = await browser.open(await browser.grant(link, account));
  assert.equal(status, 200, text);
}

/** Starts Wardkey for the length of the test `t`. `oauth` is that key's value in the server's section. */
export async function startGateway(t, notes, oauth, env) {
  const config = configOf(notes.url, oauth);
  const server = await startServer({ config, env, options: ["--log-level", "debug"] });
  t.after(() => server.kill());
  const keys = {};
  const keyOf = (agent) => {
    keys[agent] ??= server.newKey(agent, "agent");
    return keys[agent];
  };

  /** Runs a command that must succeed, and gives what it printed. */
  async function succeed(...words) {
    const { status, stdout, stderr } = await server.run(...words);
    assert.equal(status, 0, stderr);
    return stdout.trim();
  }

  /** The official client, as `agent` when it acts for `endUser`. */
  async function clientOf(endUser, agent = "support", more = {}) {
    const headers = { authorization: `Bearer ${await keyOf(agent)}`, ...more };
    if (endUser) headers["x-wardkey-end-user"] = endUser;
    const client = new Client(
      { name: "tests", version: "1.0.0" },
      { versionNegotiation: { mode: "auto" } },
    );
    const url = new URL("/mcp", server.url);
    await client.connect(new StreamableHTTPClientTransport(url, { requestInit: { headers } }));
    t.after(() => client.close());
    const call = (tool, args = {}, options = {}) =>
      client.callTool({ name: `notes_${tool}`, arguments: args }, options);
    return { client, call, whoami: async () => textOf(await call("whoami")) };
  }

  /** Waits until the notes server has this status, and gives its entry. */
  const notesIs = (wanted) =>
    eventually(`a server that is ${wanted}`, async () => {
      const { servers } = await server.api("/v1/tools");
      return servers.find(({ status }) => status === wanted);
    });

  return {
    ...server,
    keyOf,
    succeed,
    clientOf,
    notesIs,
    pending: () =>
      eventually("a held call", async () => (await server.listActions({ state: "pending" }))[0]),

    /** Changes the server's section, and gives the function that approves the change. */
    async reconfigure(url, changed) {
      writeFileSync(join(server.folder, "wardkey.toml"), configOf(url, changed));
      await notesIs("held");
      const [{ digest }] = (await server.api("/v1/tools")).changes;
      return () => succeed("tools", "approve", digest);
    },

    async connectOwn() {
      await connect(await succeed("connect", "notes"), "company");
      await notesIs("up");
    },

    /** The client of an end user who has connected the account of their own name. */
    async connected(endUser) {
      const user = await clientOf(endUser);
      await connect(linkIn(await user.call("whoami")), endUser);
      return user;
    },
  };
}

/** A server with `per_user`, whose own account `company` is connected. */
export async function startPerUser(t) {
  const notes = await startNotes();
  const gateway = await startGateway(t, notes, "{ per_user = true }");
  await gateway.connectOwn();
  return { notes, authority: notes.authority, gateway };
}
