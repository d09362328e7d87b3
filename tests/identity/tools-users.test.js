// Each end user's own account, and the link that connects it.
import assert from "node:assert/strict";
import { test } from "node:test";
import { button, field, heading, PHONE, visitor } from "../console/support/browser.js";
import { connect, linkIn, newBrowser, startPerUser, textOf } from "./support/mcp-gateway.js";

const linkOf = async (gateway, endUser) =>
  linkIn(await (await gateway.clientOf(endUser)).call("whoami"));

test("a user gets a link before any reviewer is asked", async (t) => {
  const { notes, gateway } = await startPerUser(t);
  const alice = await gateway.clientOf("alice");

  const link = linkIn(await alice.call("publish"));
  assert.deepEqual(await gateway.listActions(), []);
  await connect(link, "alice");
  const call = alice.call("publish", { text: "Hello" });
  await gateway.review((await gateway.pending()).id, "approve");

  assert.equal(textOf(await call), "alice");
  assert.deepEqual(notes.runs, [{ tool: "publish", account: "alice", text: "Hello" }]);
});

test("a user connects their account in a browser", async (t) => {
  const { notes, gateway } = await startPerUser(t);
  const alice = await gateway.clientOf("alice");
  const link = linkIn(await alice.call("whoami"));
  const page = await visitor(t, {
    origin: new URL(link).origin,
    otherOrigins: [new URL(notes.url).origin],
    browserOptions: { viewport: PHONE },
  });

  await page.goto(link);
  assert.match(
    await page.getByRole("main").innerText(),
    /agent support will use your account at notes when it acts for alice/,
  );
  await page.getByRole("link", { name: "Continue to" }).click();
  await field(page, "Account").fill("alice");
  await button(page, "Allow").click();
  await heading(page, "Your account is connected").waitFor();

  assert.equal(await alice.whoami(), "alice");
  assert.deepEqual(await page.context().cookies(), []);
});

test("a request with no end user is refused", async (t) => {
  const { notes, gateway } = await startPerUser(t);

  const result = await (await gateway.clientOf()).call("whoami");

  assert(result.isError);
  assert.match(textOf(result), /x-wardkey-end-user/);
  assert.deepEqual(notes.runs, []);
});

test("an account serves neither another user nor another agent", async (t) => {
  const { notes, gateway } = await startPerUser(t);
  await gateway.connected("alice");

  const others = [["bob"], ["Alice"], ["alice", "sales"]];
  const links = new Set();
  for (const other of others)
    links.add(linkIn(await (await gateway.clientOf(...other)).call("whoami")));

  assert.equal(links.size, others.length);
  assert.deepEqual(notes.runs, []);
});

test("identical calls of two users at once each run with their own account", async (t) => {
  const { notes, gateway } = await startPerUser(t);
  const users = { alice: await gateway.connected("alice"), bob: await gateway.connected("bob") };
  const names = Array(8).fill(["alice", "bob"]).flat();

  for (const tool of ["whoami", "add"]) {
    const results = await Promise.all(
      names.map((name) => users[name].call(tool, { text: "Same" })),
    );
    assert.deepEqual(
      results.map(({ content }) => content[0].text),
      names,
    );
  }

  assert(notes.runs.every(({ account }) => account !== "company"));
  assert.deepEqual(notes.sharedSessions(), []);
});

test("a user who names another's session gets neither their result nor their account", async (t) => {
  const { notes, gateway } = await startPerUser(t);
  await gateway.connected("alice");
  await gateway.connected("bob");
  const inSession = (name) => gateway.clientOf(name, "support", { "x-wardkey-session": "shared" });
  assert.equal(textOf(await (await inSession("alice")).call("add", { text: "Same" })), "alice");

  for (const name of ["bob", undefined]) {
    const answer = await (await inSession(name)).call("add", { text: "Same" }).then(textOf, String);
    assert.doesNotMatch(answer, /^(alice|company)/);
  }

  assert.equal(notes.runs.filter(({ account }) => account === "alice").length, 1);
});

test("one user's approval does not run another's identical call", async (t) => {
  const { notes, gateway } = await startPerUser(t);
  const [alice, bob] = [await gateway.connected("alice"), await gateway.connected("bob")];
  const hers = alice.call("publish");
  const { id } = await gateway.pending();
  const his = bob.call("publish");

  await gateway.review(id, "approve");
  assert.equal(textOf(await hers), "alice");
  await gateway.review((await gateway.pending()).id, "reject");

  assert((await his).isError);
  assert.deepEqual(
    notes.runs.map(({ account }) => account),
    ["alice"],
  );
});

test("a held call does not run once its account is removed", async (t) => {
  const { notes, gateway } = await startPerUser(t);
  const call = (await gateway.connected("alice")).call("publish");
  const { id } = await gateway.pending();

  await gateway.succeed("connect", "notes", "--remove", "--end-user", "alice");
  await gateway.review(id, "approve");

  linkIn(await call);
  assert.deepEqual(notes.runs, []);
});

test("a user who connects another account gets a new session", async (t) => {
  const { notes, gateway } = await startPerUser(t);
  const alice = await gateway.connected("alice");
  await alice.whoami();

  await connect(
    await gateway.succeed("connect", "notes", "--agent", "support", "--end-user", "alice"),
    "another",
  );

  assert.equal(await alice.whoami(), "another");
  assert.deepEqual(notes.sharedSessions(), []);
});

test("an undo runs with the account of its action's user", async (t) => {
  const { notes, gateway } = await startPerUser(t);
  await (await gateway.connected("alice")).call("add", { text: "Oops" });
  const [{ id }] = await gateway.listActions();

  await gateway.succeed("undo", id);

  assert.deepEqual(notes.runs.at(-1), { tool: "retract", account: "alice", text: "Oops" });
});

test("a user reads no resource or prompt of the server's own account", async (t) => {
  const { gateway } = await startPerUser(t);
  const users = [
    await gateway.connected("alice"),
    await gateway.clientOf("bob"),
    await gateway.clientOf(),
  ];

  for (const { client } of users) {
    assert.deepEqual((await client.listResources()).resources, []);
    assert.deepEqual((await client.listPrompts()).prompts, []);
    await assert.rejects(client.readResource({ uri: "notes://inbox" }));
    await assert.rejects(client.getPrompt({ name: "notes_summary" }));
  }
});

test("an agent's key reaches only the accounts of its own users", async (t) => {
  const { gateway } = await startPerUser(t);
  await gateway.connected("alice");
  const [support, sales] = [await gateway.keyOf("support"), await gateway.keyOf("sales")];
  const list = async (key) =>
    (await gateway.api("/v1/connections?end_user=alice", undefined, key)).connections;

  assert.deepEqual(
    (await list(support)).map(({ agent, end_user }) => [agent, end_user]),
    [["support", "alice"]],
  );
  assert.deepEqual(await list(sales), []);
  const hers = { agent: "support", end_user: "alice" };
  await assert.rejects(gateway.api("/v1/connections/notes", hers, sales), /only its own accounts/);
  await assert.rejects(gateway.api("/v1/connections/notes", {}, support), /"status":403/);
});

test("a link that is used, wrong or cut short is refused", async (t) => {
  const { gateway } = await startPerUser(t);
  const link = await linkOf(gateway, "alice");
  async function assertRefused(url) {
    const { status, text } = await newBrowser().open(url);
    assert.equal(status, 404);
    assert.match(text, /ask for another/);
  }

  await assertRefused(link.slice(0, -1) + (link.endsWith("0") ? "1" : "0"));
  await assertRefused(link.slice(0, -10));
  await connect(link, "alice");
  await assertRefused(link);
});

test("an answer is refused in another browser", async (t) => {
  const { gateway } = await startPerUser(t);
  const link = await linkOf(gateway, "alice");
  const [own, other] = [newBrowser(), newBrowser()];
  const answer = await own.grant(link, "alice");

  assert.equal((await other.open(answer)).status, 403);
  await other.begin(link);
  assert.equal((await other.open(answer)).status, 409);

  assert.equal((await own.open(answer)).status, 200);
});

test("an answer with a wrong state or issuer, or with an error, redeems no code", async (t) => {
  const { authority, gateway } = await startPerUser(t);
  const browser = newBrowser();
  const answer = await browser.grant(await linkOf(gateway, "alice"), "alice");
  const changes = [
    ["state", "wrong", /state/],
    ["state", "", /state/],
    ["iss", `${authority.issuer}other`, /issuer/],
    ["error", "access_denied", /access_denied/],
  ];

  for (const [name, value, words] of changes) {
    const changed = new URL(answer);
    changed.searchParams.set(name, value);
    const { status, text } = await browser.open(changed);
    assert.equal(status, 409);
    assert.match(text, words);
  }

  assert.equal(authority.grants.length, 1);
  assert.equal((await browser.open(answer)).status, 200);
});

test("a code is refused for another's link, and when it is replayed", async (t) => {
  const { gateway } = await startPerUser(t);
  const [hers, his] = [newBrowser(), newBrowser()];
  const answer = await hers.grant(await linkOf(gateway, "alice"), "alice");
  const swapped = await his.grant(await linkOf(gateway, "bob"), "bob");
  swapped.searchParams.set("code", answer.searchParams.get("code"));

  assert.equal((await his.open(swapped)).status, 409);
  assert.equal((await hers.open(answer)).status, 200);
  assert.equal((await hers.open(answer)).status, 403);
  assert.equal((await his.open(swapped)).status, 409);

  assert.equal(
    await gateway.succeed("connect", "--end-user", "bob"),
    "No such account is connected.",
  );
});

test("of two browsers with one link, only the first connects", async (t) => {
  const { gateway } = await startPerUser(t);
  const link = await linkOf(gateway, "alice");
  const [first, second] = [newBrowser(), newBrowser()];
  const late = await second.grant(link, "another");

  assert.equal((await first.open(await first.grant(link, "alice"))).status, 200);
  assert.equal((await second.open(late)).status, 404);

  assert.equal(await (await gateway.clientOf("alice")).whoami(), "alice");
});
