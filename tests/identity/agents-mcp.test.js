import assert from "node:assert/strict";
import { hash, randomUUID } from "node:crypto";
import { join } from "node:path";
import test from "node:test";
import * as current from "@modelcontextprotocol/client";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { visitor } from "../console/support/browser.js";
import { eventually, listen, REPOSITORY } from "../support/launcher.js";
import { connect as connectAccount, linkIn, textOf } from "./support/mcp-gateway.js";
import { startNotes } from "./support/mcp-notes.js";
import { logIn, serveFor, startCompany } from "./support/provider.js";

const SDKS = { 1: { Client, StreamableHTTPClientTransport, UnauthorizedError }, 2: current };
const SHOP = [process.execPath, join(REPOSITORY, "tests/mcp/servers/shop.js"), "stdio"];
const STOCK = { name: "shop_stock", arguments: { region: "north" } };

const company = await startCompany();
const server = await serveFor(
  company,
  `
[identity.agents.desktop]
client_ids = ["*"]
end_user_claim = "email"
scopes = ["tools"]

[mcp.shop]
command = ${JSON.stringify(SHOP)}

[agents.desktop]
tools = ["shop_stock"]

[tools.shop_stock]
effect = "read"
`,
);
const MCP = `${server.url}/mcp`;
const app = await listen((_, response) => response.end("Signed in."));

/** What a desktop client keeps of OAuth. It signs in on `page`. */
function oauthOf(page) {
  const kept = {};
  const keep = (name) => (value) => {
    kept[name] = value;
  };
  return {
    redirectUrl: app,
    clientMetadata: { redirect_uris: [app], token_endpoint_auth_method: "none" },
    clientInformation: () => kept.client,
    saveClientInformation: keep("client"),
    tokens: () => kept.tokens,
    saveTokens: keep("tokens"),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: keep("verifier"),
    discoveryState: () => kept.discovery,
    saveDiscoveryState: keep("discovery"),
    redirectToAuthorization: (url) => page.goto(url.href),
  };
}

async function connect(t, sdk, transport) {
  const client = new sdk.Client({ name: "desktop", version: "1.0.0" });
  t.after(() => client.close());
  await client.connect(transport);
  return client;
}

const tokenOf = (login, claims) =>
  company.sign({
    aud: MCP,
    client_id: "app",
    scope: "tools",
    email: `${login}@example.com`,
    ...claims,
  });

async function clientOf(t, login, headers) {
  const requestInit = { headers: { authorization: `Bearer ${await tokenOf(login)}`, ...headers } };
  return connect(t, SDKS[1], new StreamableHTTPClientTransport(new URL(MCP), { requestInit }));
}

const actionsOf = (login) => server.listActions({ end_user: `${login}@example.com` });

/** Calls a tool, and gives the words of the refusal, which may be an error or a result. */
const refusalOf = (calling) =>
  calling.then((result) => (result.isError ? result.content[0].text : ""), String);

test("a 401 of /mcp leads to the provider", async () => {
  const response = await fetch(MCP, { method: "POST" });
  const document = `${server.url}/.well-known/oauth-protected-resource/mcp`;

  assert.equal(response.status, 401);
  assert.equal(
    response.headers.get("www-authenticate"),
    `Bearer resource_metadata="${document}", scope="tools"`,
  );
  assert.partialDeepStrictEqual(await (await fetch(document)).json(), {
    resource: MCP,
    authorization_servers: [company.issuer],
    scopes_supported: ["tools"],
  });
});

test("a token that lacks a scope gets `insufficient_scope` from /mcp", async () => {
  const headers = { authorization: `Bearer ${await tokenOf("ann", { scope: "reports" })}` };

  const response = await fetch(MCP, { method: "POST", headers });

  assert.equal(response.status, 403);
  assert.match(response.headers.get("www-authenticate"), /error="insufficient_scope"/);
  assert.match(response.headers.get("www-authenticate"), /scope="tools"/);
});

for (const [version, url] of [
  [1, MCP],
  [2, MCP],
  [1, `${server.origin}/mcp`],
]) {
  const { hostname } = new URL(url);
  test(`the client of SDK ${version} signs its user in at ${hostname}, and calls a tool`, async (t) => {
    const [sdk, login] = [SDKS[version], `user-${version}-${hostname}`];
    company.employ(login, []);
    const page = await visitor(t, { ...server, otherOrigins: [company.issuer, app] });
    const authProvider = oauthOf(page);
    const transport = () => new sdk.StreamableHTTPClientTransport(new URL(url), { authProvider });
    const first = transport();
    await assert.rejects(connect(t, sdk, first), sdk.UnauthorizedError);

    await logIn(page, login);
    const { searchParams } = new URL(page.url());
    await first.finishAuth(searchParams.get("code"), searchParams.get("iss"));
    const client = await connect(t, sdk, transport());

    assert.equal((await client.callTool(STOCK)).structuredContent.region, "north");
    const [{ id }] = await actionsOf(login);
    assert.partialDeepStrictEqual(await server.getAction(id), {
      agent: "desktop",
      end_user_verified_by: company.issuer,
    });
    assert(!company.secrets.some((secret) => server.log().includes(secret)));
  });
}

test("two users of one client have a session each", async (t) => {
  for (const login of ["bo", "cy"]) await (await clientOf(t, login)).callTool(STOCK);

  const [bos, cys] = [await actionsOf("bo"), await actionsOf("cy")];

  assert.deepEqual([bos.length, cys.length], [1, 1]);
  assert.notEqual(bos[0].session, cys[0].session);
});

test("a user cannot name another's session, or another end user", async (t) => {
  const named = randomUUID();
  await (await clientOf(t, "di", { "x-wardkey-session": named })).callTool(STOCK);
  await (await clientOf(t, "di")).callTool(STOCK);
  const [, { session: implied }] = await actionsOf("di");

  for (const headers of [
    { "x-wardkey-session": named },
    { "x-wardkey-session": implied },
    { "x-wardkey-end-user": "di@example.com" },
  ]) {
    const calling = clientOf(t, "eve", headers).then((client) => client.callTool(STOCK));
    assert.match(await refusalOf(calling), /end user/, JSON.stringify(headers));
  }
  assert.equal((await actionsOf("di")).length, 2);
});

test("a user cannot take another's session by naming it first", async (t) => {
  await (await clientOf(t, "fay")).callTool(STOCK);
  const [{ session }] = await actionsOf("fay");
  const tagOf = (login) => hash("sha256", `${login}@example.com`).slice(0, 32);
  const guessed = { "x-wardkey-session": session.replace(tagOf("fay"), tagOf("gus")) };
  await refusalOf(clientOf(t, "fay", guessed).then((client) => client.callTool(STOCK)));

  assert.equal(await refusalOf((await clientOf(t, "gus")).callTool(STOCK)), "");
});

test("a verified user and a stated name have an account each", async (t) => {
  const notes = await startNotes();
  const to = await serveFor(
    company,
    `
[identity.agents.desktop]
client_ids = ["*"]
end_user_claim = "email"

[mcp.notes]
url = "${notes.url}"
oauth = { per_user = true }

[tools.notes_whoami]
effect = "read"
`,
  );
  await connectAccount(await to.cli("connect", "notes"), "company");
  await eventually("the server", async () => (await to.api("/v1/tools")).servers[0].tools);
  const url = new URL("/mcp", to.url);
  async function whoami(bearer) {
    const headers = { authorization: `Bearer ${bearer}`, "x-wardkey-end-user": "hal@example.com" };
    const transport = new StreamableHTTPClientTransport(url, { requestInit: { headers } });
    return (await connect(t, SDKS[1], transport)).callTool({ name: "notes_whoami" });
  }
  const [token, key] = [
    await tokenOf("hal", { aud: url.href }),
    await to.newKey("desktop", "agent"),
  ];

  const hals = ["--agent", "desktop", "--end-user", "hal@example.com"];

  await connectAccount(await to.cli("connect", "notes", ...hals, "--verified"), "hal");
  await connectAccount(linkIn(await whoami(key)), "impostor");

  assert.deepEqual([textOf(await whoami(token)), textOf(await whoami(key))], ["hal", "impostor"]);
  await fetch(`${to.url}/v1/connections/notes?end_user=hal@example.com`, {
    method: "DELETE",
    headers: { authorization: `Bearer ${key}` },
  });
  linkIn(await whoami(key));
  assert.equal(textOf(await whoami(token)), "hal");
});
