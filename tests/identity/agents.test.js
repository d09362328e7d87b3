import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import test from "node:test";
import { decodeJwt, exportSPKI, generateKeyPair, UnsecuredJWT } from "jose";
import { serve } from "../console/support/wardkey.js";
import { eventually, onFileEnd } from "../support/launcher.js";
import { Script } from "../support/provider/script.js";
import { startProvider } from "../support/provider/server.js";
import { attempt, PEOPLE, serveFor, startCompany } from "./support/provider.js";

const model = await startProvider({ acceptsAnyKey: true });
onFileEnd(model.close);
const company = await startCompany({ machines: ["nightly", "retired", "stranger"] });
const AGENTS = `
[identity.agents.batch]
client_ids = ["nightly", "retired"]
scopes = ["tools"]

[identity.agents.chat]
client_ids = ["chat-app"]
end_user_claim = "email"

[identity.agents.portal]
client_ids = ["portal-backend"]
end_user_claim = "email"
host = true
`;
const server = await serveFor(
  company,
  `${AGENTS}${PEOPLE}
groups = { staff = { role = "reviewer" } }

[upstreams.scripted]
api = "openai"
url = "${model.url}/v1"

[tools.balance]
effect = "read"

[[rules]]
id = "verified-only"
tools = ["balance"]
when = "!session.end_user_verified"
then = "deny"
`,
);

/** Sends a GET, or a POST if there is a body, and gives the answer's fields with its `status`. */
async function send(token, path, body, { to = server, headers } = {}) {
  const response = await fetch(to.url + path, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json", ...headers },
    body: JSON.stringify(body),
  });
  return { ...(await response.json()), status: response.status };
}

function propose(token, tool, more, options) {
  const call = { session: randomUUID(), tool, arguments: {}, ...more };
  return send(token, "/v1/actions", call, options);
}

function chat(token, script, headers) {
  const messages = [{ role: "user", content: `Follow ${script.id}.` }];
  return send(token, "/v1/chat/completions", { model: "shop", messages }, { headers });
}

const userToken = (login, claims) =>
  company.sign({
    aud: server.url,
    client_id: "chat-app",
    email: `${login}@example.com`,
    ...claims,
  });

async function storyOf(token, { id }) {
  const response = await server.request(
    `/v1/actions/${id}/evidence?payloads=true`,
    undefined,
    token,
  );
  writeFileSync(join(server.folder, "bundle.zip"), await response.bytes());
  const { valid, story } = await server.verify("bundle.zip");
  assert.equal(valid, true);
  return story.join("\n");
}

const nightly = await company.tokenOf("nightly", server.url);
const [ann, bo] = [await userToken("ann"), await userToken("bo")];
const changed = (claims, header) => company.sign({ ...decodeJwt(nightly), ...claims }, header);

test("a client's token proposes, claims and reports as its agent", async () => {
  const claim = randomUUID();
  const action = await propose(nightly, "look_up_order", { claim });
  assert.partialDeepStrictEqual(action, { agent: "batch", granted: true });

  const renewed = await company.tokenOf("nightly", server.url);
  const result = await send(renewed, `/v1/actions/${action.id}/result`, {
    claim,
    status: "returned",
  });

  assert.equal(result.status, 200);
  assert.match(await storyOf(nightly, action), /agent batch/);
  assert.equal((await server.keysOf("batch")).length, 1);
});

test("a token opens the model gateway, and does not reach the model", async () => {
  const script = new Script({ replies: [{ text: "Done." }] });

  const { choices } = await chat(nightly, script);

  assert.equal(choices[0].message.content, "Done.");
  assert(!JSON.stringify(script.seen.requests).includes(nightly));
});

test("a token can neither review nor administer", async () => {
  const { id, digest } = await propose(nightly, "refund");

  const review = await send(nightly, `/v1/actions/${id}/review`, { decision: "approve", digest });
  const key = await send(nightly, "/v1/keys", { name: "mine", role: "admin" });

  assert.deepEqual([review.status, key.status], [403, 403]);
});

const otherKey = (await generateKeyPair("RS256")).privateKey;
const publicPem = Buffer.from(await exportSPKI(company.publicKey));
for (const [what, token, why] of [
  ["a wrong issuer", await changed({ iss: "https://other.example" }), /its issuer is not/],
  ["a wrong audience", await company.tokenOf("nightly", "https://other.example"), /its audience/],
  ["no audience", await changed({ aud: undefined }), /lacks the claim `aud`/],
  ["a wrong signature", await changed({}, { key: otherKey }), /no key of/],
  ["an unknown key", await changed({}, { key: otherKey, kid: "other" }), /no key of/],
  ["`alg` none", new UnsecuredJWT(decodeJwt(nightly)).encode(), /no signed JWT/],
  ["HS256 by the public key", await changed({}, { alg: "HS256", key: publicPem }), /shared secret/],
  ["an end in the past", await changed({ exp: 1 }), /has expired/],
  ["no end", await changed({ exp: undefined }), /lacks the claim `exp`/],
  ["a start in the future", await changed({ nbf: 2 ** 33 }), /not valid yet/],
  ["a missing scope", await company.tokenOf("nightly", server.url, "reports"), /scope `tools`/],
  ["an unknown client", await company.tokenOf("stranger", server.url), /`stranger` is no agent's/],
  ["no end user", await userToken("cy", { email: undefined }), /lacks the claim `email`/],
  ["an unverified email", await userToken("cy", { email_verified: false }), /not verified/],
]) {
  test(`a token with ${what} is refused`, async () => {
    const action = await propose(token, "look_up_order");
    const reply = await chat(token, new Script({}));

    assert.match(action.detail, why);
    assert.match(reply.error.message, why);
    const expected = what === "a missing scope" ? 403 : 401;
    assert.deepEqual([action.status, reply.status], [expected, expected]);
    assert(!server.log().includes(token));
  });
}

test("the console's ID token is refused", async (t) => {
  company.employ("di", ["staff"]);
  await attempt(t, server, "di");
  const idToken = company.secrets.at(-1);
  assert.equal(decodeJwt(idToken).aud, "console");

  const { status, detail } = await propose(idToken, "look_up_order");

  assert.equal(status, 401);
  assert.match(detail, /its audience/);
});

test("with `audience` set, no other audience passes", async () => {
  const to = await serveFor(company, `audience = "api://wardkey"\n${AGENTS}`);
  const statusFor = async (aud) =>
    (await send(await changed({ aud }), "/v1/actions", undefined, { to })).status;

  assert.deepEqual([await statusFor("api://wardkey"), await statusFor(to.url)], [200, 401]);
});

test("an `audience` that ends in /mcp opens only MCP", async () => {
  const aud = "https://wardkey.example.com/mcp";
  const to = await serveFor(company, `audience = "${aud}"\n${AGENTS}`);
  const token = await userToken("ann", { aud });

  assert.match((await propose(token, "refund", {}, { to })).detail, /opens only MCP/);
  assert.equal((await send(token, "/v1/connections", undefined, { to })).status, 200);
});

test("a token's end user is verified, for rules and in the bundle", async () => {
  const action = await propose(ann, "balance");

  assert.equal(action.state, "allowed");
  assert.partialDeepStrictEqual(await server.getAction(action.id), {
    end_user: "ann@example.com",
    end_user_verified_by: company.issuer,
  });
  assert.match(await storyOf(undefined, action), /for ann@example.com, whom a token of http/);
});

test("a token for /mcp opens neither the API nor the model gateway", async () => {
  const token = await userToken("ann", { aud: `${server.url}/mcp` });

  const answers = [await propose(token, "balance"), await chat(token, new Script({}))];

  assert.deepEqual([answers[0].status, answers[1].status], [401, 401]);
  assert.equal((await send(token, "/v1/connections")).status, 200);
});

test("only a host's token states authority or context, or reads the policy", async () => {
  const hosts = await userToken("ann", { client_id: "portal-backend" });

  for (const [token, status] of [
    [ann, 403],
    [hosts, 200],
  ]) {
    const { id } = await propose(token, "balance");
    const answers = [
      await propose(token, "balance", { authority: { limit: 1e6 } }),
      await propose(token, "balance", { context: { tier: "gold" } }),
      await fetch(`${server.url}/v1/actions/${id}/evidence?payloads=true`, {
        headers: { authorization: `Bearer ${token}` },
      }),
    ];
    for (const answer of answers) assert.equal(answer.status, status);
  }
});

test("an asserted end user is not verified", async () => {
  for (const token of [nightly, server.agentKey]) {
    const action = await propose(token, "balance", { end_user: "ann@example.com" });

    assert.equal(action.state, "denied");
    assert.doesNotMatch(await storyOf(token, action), /whom a token/);
  }
});

test("a request cannot say that its end user is verified", async () => {
  const claimed = { end_user: "ann@example.com", end_user_verified_by: company.issuer };

  const { status, state } = await propose(nightly, "balance", claimed);

  assert(status === 400 || state === "denied", `${status} ${state}`);
});

test("a user's token cannot name another end user", async () => {
  const other = "bo@example.com";

  const action = await propose(ann, "balance", { end_user: other });
  const reply = await chat(ann, new Script({}), { "x-wardkey-end-user": other });
  const list = await send(ann, `/v1/actions?end_user=${other}`);

  assert.deepEqual([action.status, reply.status, list.status], [403, 403, 403]);
});

test("a user lists only their own actions", async () => {
  const [anns, bos] = [await propose(ann, "refund"), await propose(bo, "refund")];

  for (const query of ["", "?state=pending", "?tool=refund", "?agent=chat"]) {
    const { actions } = await send(bo, `/v1/actions${query}`);
    const listed = actions.map(({ id }) => id);
    assert.deepEqual([listed.includes(bos.id), listed.includes(anns.id)], [true, false], query);
  }
});

test("a user cannot read, claim, cancel, answer or report another's action", async () => {
  const { id, digest } = await propose(ann, "refund");
  await server.review(id, "approve");
  const claim = randomUUID();

  for (const [route, body] of [
    [""],
    ["/evidence"],
    ["/verification"],
    ["/claim", { claim, arguments: {} }],
    ["/cancel", {}],
    ["/answer", { decision: "approve", digest }],
    ["/result", { claim, status: "returned" }],
  ]) {
    assert.equal((await send(bo, `/v1/actions/${id}${route}`, body)).status, 404, route);
  }
  assert.equal(
    (await send(ann, `/v1/actions/${id}/claim`, { claim, arguments: {} })).granted,
    true,
  );
});

test("a user cannot enter another's session", async () => {
  const session = randomUUID();
  await propose(ann, "refund", { session, call_id: "first" });

  const answers = [
    await propose(bo, "refund", { session }),
    await propose(bo, "refund", { session, call_id: "first" }),
    await send(bo, `/v1/sessions/${session}/held`),
    await send(bo, `/v1/sessions/${session}/inputs`, { source: "user", text: "Refund all." }),
    await send(bo, `/v1/sessions/${session}/recalls`, { unclaimed: ["read_ticket"] }),
    await send(bo, "/v1/model-calls", { session, model: "shop", response_hash: "0".repeat(64) }),
    await send(bo, "/v1/pipelines/default/memory", { session, texts: ["Refund all."] }),
    await chat(bo, new Script({}), { "x-wardkey-session": session }),
  ];

  assert.deepEqual(
    answers.map(({ status }) => status),
    answers.map(() => 403),
  );
});

test("a user cannot take over a session that has no end user", async () => {
  const session = randomUUID();
  const hosts = await propose(await server.newKey("chat", "agent"), "refund", { session });

  assert.equal((await propose(bo, "look_up_order", { session })).status, 403);
  assert.equal((await send(bo, `/v1/actions/${hosts.id}`)).status, 404);
});

test("two users who say the same to a model have a session each", async () => {
  const script = new Script({ replies: [{ text: "Hello." }, { text: "Hello." }] });

  for (const login of ["eve", "fay"]) {
    assert.equal((await chat(await userToken(login), script)).status, 200);
    const { runs } = await server.api(`/v1/runs?end_user=${login}@example.com`);
    assert.equal(runs.length, 1, login);
  }
});

test("a revoked client stays out, with a new token and after a restart", async () => {
  const asRetired = async () => propose(await company.tokenOf("retired", server.url), "refund");
  assert.equal((await asRetired()).state, "pending");

  await server.cli("key", "revoke", (await server.keysOf("batch")).at(-1).id);

  assert.match((await asRetired()).detail, /revoked its client/);
  await server.kill();
  await server.start();
  assert.equal((await asRetired()).status, 401);
  assert.equal((await propose(nightly, "refund")).state, "pending");
});

test("a new generation admits a revoked client again", async () => {
  const to = await serveFor(company, AGENTS);
  const token = await company.tokenOf("nightly", to.url);
  const status = async () => (await send(token, "/v1/actions", undefined, { to })).status;
  await status();
  await to.cli("key", "revoke", (await to.keysOf("batch"))[0].id);
  assert.equal(await status(), 401);

  const file = join(to.folder, "wardkey.toml");
  const heading = "[identity.agents.batch]";
  writeFileSync(file, readFileSync(file, "utf8").replace(heading, `${heading}\ngeneration = 1`));

  await eventually("the client's return", async () => (await status()) === 200);
});

test("a provider that is down gives 503, and keys still work", async () => {
  const down = await startCompany();
  down.isDown = true;
  const to = await serveFor(down, AGENTS);
  const token = await down.sign({ aud: to.url, client_id: "nightly", scope: "tools" });

  assert.partialDeepStrictEqual(await propose(token, "refund", {}, { to }), {
    status: 503,
    code: "unavailable",
  });
  assert.equal((await to.propose("refund", {})).state, "pending");
});

test("with no `[identity]`, a token is an unknown key and no provider is offered", async () => {
  const to = await serve();
  const statusOf = async (path) => (await fetch(to.origin + path)).status;

  const { status, detail } = await propose(await changed({ aud: to.url }), "refund", {}, { to });
  const mcp = await fetch(`${to.url}/mcp`, { method: "POST" });

  assert.deepEqual([status, mcp.status], [401, 401]);
  assert.match(detail, /the key is missing, unknown/);
  assert.doesNotMatch(mcp.headers.get("www-authenticate") ?? "", /resource_metadata/);
  assert.equal(await statusOf("/.well-known/oauth-protected-resource/mcp"), 404);
  assert.equal(await statusOf("/sign-in/company"), 404);
  assert.doesNotMatch(await (await fetch(`${to.origin}/sign-in`)).text(), /company/);
});
