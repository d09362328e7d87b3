// A server's own account: how it is found, connected and named.
import assert from "node:assert/strict";
import { test } from "node:test";
import { InvalidTokenError } from "@modelcontextprotocol/sdk/server/auth/errors.js";
import Provider from "oidc-provider";
import { connect, newBrowser, startGateway } from "./support/mcp-gateway.js";
import { nameAuthority, SCOPE, serveNotes, startApp, startNotes } from "./support/mcp-notes.js";

const SECRET = "a secret+with/odd:signs%";

/** The notes server behind `oidc-provider`, since the SDK has no grant for client credentials. */
async function startWithProvider() {
  const [site, home] = [await startApp(), await startApp()];
  const provider = new Provider(home.url, {
    clients: [
      {
        client_id: "wardkey",
        client_secret: SECRET,
        grant_types: ["client_credentials"],
        response_types: [],
      },
    ],
    ttl: { ClientCredentials: 3600 },
    features: {
      devInteractions: { enabled: false },
      clientCredentials: { enabled: true },
      resourceIndicators: {
        enabled: true,
        getResourceServerInfo: (_, audience) => ({ audience, scope: SCOPE }),
      },
    },
  });
  const tokens = [];
  provider.on("client_credentials.saved", (token) => tokens.push(token));
  home.app.use(provider.callback());
  nameAuthority(site, await (await fetch(`${home.url}/.well-known/openid-configuration`)).json());
  const notes = serveNotes(site, {
    async verifyAccessToken(token) {
      const found = await provider.ClientCredentials.find(token);
      if (!found) throw new InvalidTokenError("No such token");
      const { clientId: account, aud: resource, exp: expiresAt } = found;
      return { token, account, resource, expiresAt, scopes: [...found.scopes] };
    },
  });
  const oauth = `{ client_credentials = true, issuer = "${home.url}", client_id = "wardkey", client_secret = { env = "NOTES_SECRET" } }`;
  return { notes, tokens, oauth };
}

test("a 401 from a server with no `oauth` names that key", async (t) => {
  const gateway = await startGateway(t, await startNotes());

  assert.match((await gateway.notesIs("down")).cause, /HTTP 401.*`oauth = \{\}`/);
  const { status, stderr } = await gateway.run("connect", "notes");
  assert.equal(status, 1);
  assert.match(stderr, /`oauth`/);
});

test("a server with no account names the command that connects one", async (t) => {
  const gateway = await startGateway(t, await startNotes(), "{}");
  await gateway.notesIs("down");

  assert.match((await gateway.run("tools")).stdout, /`wardkey connect notes`/);
  assert.match(await (await gateway.clientOf()).whoami(), /`notes` is not available/);
  assert.equal(await gateway.succeed("connect"), "No such account is connected.");
});

test("Wardkey registers itself, and asks with PKCE for the server's resource", async (t) => {
  const notes = await startNotes();
  const { authority } = notes;
  const gateway = await startGateway(t, notes, "{}");
  const browser = newBrowser();

  const link = await gateway.succeed("connect", "notes");
  assert.equal((await browser.open(await browser.grant(link, "company"))).status, 200);

  assert(notes.authorityPaths.includes("/.well-known/oauth-protected-resource/mcp"));
  const [{ client, codeChallenge, resource, scopes }] = authority.requests;
  assert.equal(authority.clients.size, 1);
  assert.deepEqual(client.redirect_uris, [new URL("/connect/callback", link).href]);
  assert.match(codeChallenge, /^[\w-]{43}$/);
  assert.deepEqual([resource.href, scopes], [notes.url, [SCOPE]]);
  assert.deepEqual(authority.grants, [{ type: "code", resource: notes.url }]);
  assert.equal(await (await gateway.clientOf()).whoami(), "company");
});

test("all share the server's own account, with its resources and prompts", async (t) => {
  const gateway = await startGateway(t, await startNotes(), "{}");
  await gateway.connectOwn();
  const { client, whoami } = await gateway.clientOf("alice", "sales");

  assert.equal(await whoami(), "company");
  const [{ uri }] = (await client.listResources()).resources;
  assert.equal((await client.readResource({ uri })).contents[0].text, "The inbox of company");
  const { messages } = await client.getPrompt({ name: "notes_summary" });
  assert.equal(messages[0].content.text, "Sum up company");
  assert.match(await gateway.succeed("connect"), /^notes /m);
});

test("a server's own account that is withdrawn is connected again", async (t) => {
  const notes = await startNotes();
  const gateway = await startGateway(t, notes, "{}");
  await gateway.connectOwn();
  const { whoami } = await gateway.clientOf();

  notes.authority.withdraw("company");

  assert.match(await whoami(), /`wardkey connect notes`/);
  await connect(await gateway.succeed("connect", "notes"), "another");
  assert.equal(await whoami(), "another");
});

test("a server's own account that is removed is revoked, and its server is down", async (t) => {
  const notes = await startNotes();
  const gateway = await startGateway(t, notes, "{}");
  await gateway.connectOwn();

  assert.match(await gateway.succeed("connect", "notes", "--remove"), /tokens are revoked/);

  assert.deepEqual(notes.authority.tokensOf("company"), []);
  assert.match((await gateway.run("tools")).stdout, /`wardkey connect notes`/);
});

test("an account that replaces another does not inherit its session", async (t) => {
  const notes = await startNotes();
  const gateway = await startGateway(t, notes, "{}");
  await gateway.connectOwn();

  await connect(await gateway.succeed("connect", "notes"), "another");

  assert.equal(await (await gateway.clientOf()).whoami(), "another");
  assert.deepEqual(notes.sharedSessions(), []);
});

test("an authorization server at another origin is not called until `issuer` names it", async (t) => {
  const notes = await startNotes({ apart: true });
  const { issuer } = notes.authority;
  const gateway = await startGateway(t, notes, "{}");

  const { status, stderr } = await gateway.run("connect", "notes");
  assert.equal(status, 1);
  assert(stderr.includes(issuer) && stderr.includes("oauth.issuer"), stderr);
  assert.deepEqual(notes.authorityPaths, []);

  const approve = await gateway.reconfigure(notes.url, `{ issuer = "${issuer}" }`);
  await approve();
  await gateway.connectOwn();
  assert.equal(await (await gateway.clientOf()).whoami(), "company");
});

test("a changed issuer is not called until the change is approved", async (t) => {
  const notes = await startNotes({ apart: true });
  const gateway = await startGateway(t, notes, "{}");
  await gateway.reconfigure(notes.url, `{ issuer = "${notes.authority.issuer}" }`);

  const { stderr } = await gateway.run("connect", "notes");

  assert.deepEqual(notes.authorityPaths, []);
  assert.match(stderr, /waits for approval/);
});

test("a token does not follow a server's name to another address", async (t) => {
  const [first, second] = [await startNotes(), await startNotes()];
  const gateway = await startGateway(t, first, "{}");
  await gateway.connectOwn();
  const verify = t.mock.method(second.authority, "verifyAccessToken");

  const approve = await gateway.reconfigure(second.url, "{}");
  await approve();

  assert.match((await gateway.notesIs("down")).cause, /`wardkey connect notes`/);
  assert.equal(verify.mock.callCount(), 0);
  assert.equal(second.authority.refreshes, 0);
});

test("a client that the operator has registered is used with its secret", async (t) => {
  const notes = await startNotes();
  const oauth = `{ client_id = "ours", client_secret = { env = "NOTES_SECRET" } }`;
  const gateway = await startGateway(t, notes, oauth, { NOTES_SECRET: SECRET });
  const redirect = new URL("/connect/callback", await gateway.succeed("connect", "notes"));
  const client = { client_id: "ours", client_secret: SECRET, redirect_uris: [redirect.href] };
  notes.authority.clients.set("ours", client);

  await gateway.connectOwn();

  assert.equal(await (await gateway.clientOf()).whoami(), "company");
  assert(!notes.authorityPaths.includes("/register"));
  assert.match(await gateway.succeed("connect", "notes", "--remove"), /tokens are revoked/);
});

test("an authorization server that has forgotten Wardkey leads to `--register`", async (t) => {
  const notes = await startNotes();
  const gateway = await startGateway(t, notes, "{}");
  await gateway.connectOwn();
  const { whoami } = await gateway.clientOf();
  notes.authority.clients.clear();
  notes.authority.withdraw("company");

  const refusal = await whoami();
  await connect(await gateway.succeed("connect", "notes", "--register"), "company");

  assert.equal(await whoami(), "company");
  assert.match(refusal, /wardkey connect/);
});

test("client credentials need no link, and a rejected token is replaced once", async (t) => {
  const { notes, tokens, oauth } = await startWithProvider();
  const gateway = await startGateway(t, notes, oauth, { NOTES_SECRET: SECRET });
  await gateway.notesIs("up");
  const { whoami } = await gateway.clientOf();
  assert.equal(await whoami(), "wardkey");
  assert.deepEqual(
    tokens.map(({ aud, scope }) => [aud, scope]),
    [[notes.url, SCOPE]],
  );

  await tokens[0].destroy();
  const answers = await Promise.all(Array.from({ length: 12 }, whoami));

  assert.deepEqual(answers, Array(12).fill("wardkey"));
  assert.equal(tokens.length, 2);
  assert.match((await gateway.run("connect", "notes")).stderr, /nobody connects it/);
});

test("a wrong client secret is named as the cause, and is not shown", async (t) => {
  const { notes, oauth } = await startWithProvider();
  const gateway = await startGateway(t, notes, oauth, { NOTES_SECRET: "not-the-secret" });

  const { cause } = await gateway.notesIs("down");

  assert.match(cause, /check the client's id and secret/);
  assert(!(cause + gateway.log()).includes("not-the-secret"));
});
