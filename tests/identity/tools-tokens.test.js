// How tokens are renewed, kept and taken away.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { eventually } from "../support/launcher.js";
import { connect, linkIn, startPerUser, textOf } from "./support/mcp-gateway.js";

const TEXTS = Array.from({ length: 16 }, (_, number) => `Note ${number}`).sort();

function bytesIn(folder) {
  const entries = readdirSync(folder, { recursive: true, withFileTypes: true });
  const files = entries.filter((entry) => entry.isFile());
  return Buffer.concat(files.map(({ parentPath, name }) => readFileSync(join(parentPath, name))));
}

/** Makes many calls at once, and checks that each has run once with Alice's account. */
async function addAll(alice, notes) {
  const results = await Promise.all(TEXTS.map((text) => alice.call("add", { text })));
  assert.deepEqual(
    results.map(textOf),
    TEXTS.map(() => "alice"),
  );
  assert.deepEqual(
    notes.runs
      .filter(({ tool }) => tool === "add")
      .map(({ text }) => text)
      .sort(),
    TEXTS,
  );
}

test("an expired token is refreshed once for many calls", async (t) => {
  const { notes, authority, gateway } = await startPerUser(t);
  authority.seconds = 0;
  const alice = await gateway.connected("alice");
  authority.seconds = 3600;

  await addAll(alice, notes);

  assert.equal(authority.refreshes, 1);
  assert.deepEqual(authority.grants.at(-1), { type: "refresh", resource: notes.url });
});

test("a rejected token is refreshed once for many calls, and each runs once", async (t) => {
  const { notes, authority, gateway } = await startPerUser(t);
  const alice = await gateway.connected("alice");
  await alice.whoami();
  authority.rejectAccessTokens("alice");
  authority.beforeRefresh = () =>
    eventually(
      "every call",
      async () => (await gateway.listActions({ tool: "notes_add" })).length === TEXTS.length,
    );

  await addAll(alice, notes);

  assert.equal(authority.refreshes, 1);
});

test("each refresh uses the refresh token of the one before", async (t) => {
  const { authority, gateway } = await startPerUser(t);
  const alice = await gateway.connected("alice");

  for (const count of [1, 2, 3]) {
    authority.rejectAccessTokens("alice");
    assert.equal(await alice.whoami(), "alice");
    assert.equal(authority.refreshes, count);
  }
});

test("a dead refresh token leads to a new link", async (t) => {
  const { notes, authority, gateway } = await startPerUser(t);
  const alice = await gateway.connected("alice");
  await alice.whoami();
  authority.withdraw("alice");

  assert.match(await alice.whoami(), /link/);
  await connect(linkIn(await alice.call("whoami")), "alice");

  assert.equal(await alice.whoami(), "alice");
  assert.equal(authority.refreshes, 1);
  assert.equal(notes.runs.length, 2);
});

test("a dead refresh token leads to a link at once when no session is open", async (t) => {
  const { authority, gateway } = await startPerUser(t);
  const alice = await gateway.connected("alice");
  authority.withdraw("alice");

  await connect(linkIn(await alice.call("whoami")), "alice");

  assert.equal(await alice.whoami(), "alice");
});

test("an account outlasts an authorization server's outage", async (t) => {
  const { authority, gateway } = await startPerUser(t);
  const alice = await gateway.connected("alice");
  await alice.whoami();
  authority.rejectAccessTokens("alice");

  authority.isBroken = true;
  const refusal = await alice.whoami();
  authority.isBroken = false;

  assert.equal(await alice.whoami(), "alice");
  assert.match(refusal, /no token could be had/);
  assert.doesNotMatch(refusal, /check the client's id/);
});

test("an outage gives the model no link that would replace the account", async (t) => {
  const { authority, gateway } = await startPerUser(t);
  const alice = await gateway.connected("alice");
  authority.rejectAccessTokens("alice");
  authority.isBroken = true;

  const refusal = await alice.whoami();

  assert.match(refusal, /no token could be had/);
  assert.doesNotMatch(refusal, /connect\?link/);
});

test("an erasure counts the accounts whose tokens were not revoked", async (t) => {
  const { authority, gateway } = await startPerUser(t);
  await gateway.connected("alice");
  authority.isBroken = true;

  assert.match(await gateway.succeed("erase", "--end-user", "alice"), /not revoked: 1/);
});

test("a token that the server echoes reaches no agent, log, export or file", async (t) => {
  const { authority, gateway } = await startPerUser(t);
  const alice = await gateway.connected("alice");
  const heard = [];
  for (const tool of ["echo_token", "fail_with_token", "echo_token"]) {
    authority.rejectAccessTokens("alice");
    heard.push(await alice.call(tool, {}, { onprogress: (progress) => heard.push(progress) }));
  }
  await gateway.succeed("export", "--payloads", "--end-user", "alice", "--out", "bundle.zip");
  execFileSync("python3", ["-m", "zipfile", "-e", "bundle.zip", "bundle"], { cwd: gateway.folder });

  const places = {
    agent: JSON.stringify(heard),
    log: gateway.log(),
    export: await gateway.succeed("export", "--payloads", "--out", "-"),
    bundle: bytesIn(join(gateway.folder, "bundle")),
    list: await gateway.succeed("connect", "--end-user", "alice", "--json"),
    files: bytesIn(join(gateway.folder, "wardkey-data")),
  };

  for (const words of ["Your token is", "Cannot use", "Using"])
    assert(places.agent.includes(words), words);
  assert(places.bundle.includes("Your token is"));
  for (const [place, content] of Object.entries(places)) {
    assert.deepEqual(
      authority.issued.filter((token) => content.includes(token)),
      [],
      place,
    );
  }
});

test("a removal revokes the user's tokens, and no other's", async (t) => {
  const { authority, gateway } = await startPerUser(t);
  const [alice, bob] = [await gateway.connected("alice"), await gateway.connected("bob")];
  await alice.whoami();

  const said = await gateway.succeed("connect", "notes", "--remove", "--end-user", "alice");

  assert.equal(said, "The account is removed, and its tokens are revoked.");
  assert.deepEqual(authority.tokensOf("alice"), []);
  linkIn(await alice.call("whoami"));
  assert.equal(await bob.whoami(), "bob");
});

test("a removal holds when the authorization server does not revoke", async (t) => {
  const { authority, gateway } = await startPerUser(t);
  const alice = await gateway.connected("alice");
  await alice.whoami();
  authority.isBroken = true;

  const said = await gateway.succeed("connect", "notes", "--remove", "--end-user", "alice");

  assert.match(said, /did not revoke/);
  linkIn(await alice.call("whoami"));
});

test("a removal during a refresh leaves no token that works", async (t) => {
  const { notes, authority, gateway } = await startPerUser(t);
  const alice = await gateway.connected("alice");
  authority.rejectAccessTokens("alice");
  authority.beforeRefresh = () =>
    gateway.succeed("connect", "notes", "--remove", "--end-user", "alice");

  assert((await alice.call("whoami")).isError);

  linkIn(await alice.call("whoami"));
  assert.deepEqual(notes.runs, []);
  assert.deepEqual(authority.tokensOf("alice"), []);
});

test("an erasure takes the user's account and link away, and no other's", async (t) => {
  const { gateway } = await startPerUser(t);
  const [alice, bob] = [await gateway.connected("alice"), await gateway.connected("bob")];
  await alice.whoami();
  const link = await gateway.succeed("connect", "notes", "--agent", "sales", "--end-user", "alice");

  await gateway.succeed("erase", "--end-user", "alice");

  assert.equal(
    await gateway.succeed("connect", "--end-user", "alice"),
    "No such account is connected.",
  );
  assert.equal((await fetch(link)).status, 404);
  linkIn(await alice.call("whoami"));
  assert.equal(await bob.whoami(), "bob");
});

test("an erasure revokes the tokens, also of a user who has made no call", async (t) => {
  const { authority, gateway } = await startPerUser(t);
  await gateway.connected("alice");

  await gateway.succeed("erase", "--end-user", "alice");

  assert.equal(
    await gateway.succeed("connect", "--end-user", "alice"),
    "No such account is connected.",
  );
  assert.deepEqual(authority.tokensOf("alice"), []);
});

test("accounts survive a crash and a new payload key", async (t) => {
  const { authority, gateway } = await startPerUser(t);
  const alice = await gateway.connected("alice");
  const link = linkIn(await (await gateway.clientOf("bob")).call("whoami"));
  async function restart() {
    await gateway.kill();
    await gateway.start();
    await gateway.notesIs("up");
  }

  await restart();
  assert.equal(await alice.whoami(), "alice");
  await gateway.succeed("rotate", "payload");
  assert.equal(await alice.whoami(), "alice");
  await restart();
  authority.rejectAccessTokens("alice");

  assert.equal(await alice.whoami(), "alice");
  await connect(link, "bob");
  assert.equal(authority.clients.size, 1);
  assert.match(
    await gateway.succeed("connect", "notes", "--remove", "--end-user", "alice"),
    /are revoked/,
  );
});
