import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import test from "node:test";
import { button, card, download, heading, link, postsOf } from "../console/support/browser.js";
import {
  arrive,
  attempt,
  createPasskey,
  employee,
  goToCompany,
  logIn,
  PEOPLE,
  serveFor,
  startCompany,
} from "./support/provider.js";

const company = await startCompany();
const server = await serveFor(
  company,
  `${PEOPLE}
[identity.people.groups]
it = { role = "admin" }
staff = { role = "reviewer" }
compliance = { role = "auditor" }

[groups]
payers = ["sso:finance"]

[tools.pay]

[[rules]]
id = "payers-only"
tools = ["pay"]
then = "review"
group = "payers"
`,
);

const accountsOf = (login) => server.keysOf(`${login}@example.com`);
const rolesOf = async (login) => (await accountsOf(login)).map(({ role }) => role);
const words = (page) => page.locator("main").innerText();

async function approve(page, action) {
  await page.goto("/");
  await button(card(page, action), "Approve").click();
  await card(page, action).getByText("Approved by").waitFor();
}

async function assertSignedOut(page) {
  await page.goto("/");
  assert.equal(new URL(page.url()).pathname, "/sign-in");
}

test("the first sign-in makes an account with a passkey", async (t) => {
  company.employ("ann", ["staff"]);
  const page = await arrive(t, server, "ann");
  await button(page, "Create a passkey").waitFor();
  assert.deepEqual(await accountsOf("ann"), []);

  await createPasskey(page);

  const [account] = await accountsOf("ann");
  assert.equal(account.role, "reviewer");
  assert.match(account.passkey, /^[0-9a-f]{64}$/);
});

test("the first sign-in ends at the page that was asked for", async (t) => {
  const action = await server.propose("refund", { order: "A-1" });
  company.employ("abe", ["staff"]);
  const page = await arrive(t, server, "abe", `/actions/${action.id}`);

  await createPasskey(page);

  assert.equal(page.url(), `${server.origin}/actions/${action.id}`);
});

test("a second sign-in needs no passkey, and ends at the page that was asked for", async (t) => {
  const page = await employee(t, server, "bo", ["staff"]);
  await page.context().clearCookies();
  const posts = postsOf(page);

  await goToCompany(page, "/actions?tool=refund&state=pending");
  await logIn(page, "bo");

  assert.equal(page.url(), `${server.origin}/actions?tool=refund&state=pending`);
  assert.match(posts.join(), /^\/interaction\/[\w-]+$/);
  assert.equal((await accountsOf("bo")).length, 1);
});

test("`next` cannot lead to another site", async (t) => {
  const page = await employee(t, server, "cy", ["staff"]);
  const { host } = new URL(company.issuer);

  for (const next of [company.issuer, `//${host}`, `/\\${host}`, `/.//${host}`, "javascript:1"]) {
    await page.goto(`/sign-in/company?${new URLSearchParams({ next })}`);
    assert.equal(new URL(page.url()).origin, server.origin, next);
  }
});

test("the highest role of a person's groups counts, and an audit holds as it changes", async (t) => {
  writeFileSync(join(server.folder, "kept.txt"), `${await server.cli("checkpoint")}\n`);
  const page = await employee(t, server, "di", ["compliance", "unknown"]);
  assert.deepEqual(await rolesOf("di"), ["auditor"]);

  for (const [groups, role] of [
    [["compliance", "staff"], "reviewer"],
    [["staff", "it"], "admin"],
  ]) {
    company.employ("di", groups);
    await goToCompany(page);
    assert.deepEqual(await rolesOf("di"), [role]);
    await approve(page, await server.propose("refund", { order: role }));
  }
  company.employ("di", ["compliance"]);
  await goToCompany(page);

  assert.deepEqual(await rolesOf("di"), ["auditor"]);
  const { status, stdout, stderr } = await server.run("audit", "--checkpoint", "kept.txt");
  assert.equal(status, 0, stdout + stderr);
});

test("a lower role also holds in a browser that signed in before", async (t) => {
  const earlier = await employee(t, server, "eli", ["it"]);
  company.employ("eli", ["staff"]);

  await earlier.goto("/keys");
  assert.equal(await button(earlier, "Invite").count(), 1);

  await attempt(t, server, "eli");

  await earlier.reload();
  assert.equal(await button(earlier, "Invite").count(), 0);
});

test("a member of a policy's group approves by passkey, and the bundle names both identities", async (t) => {
  const page = await employee(t, server, "fay", ["staff", "finance", "chess-club"]);
  const action = await server.propose("pay", { amount: 5 });

  await approve(page, action);

  assert.equal((await action.claim()).granted, true);
  await link(card(page, action), "pay").click();
  const { valid, story } = await server.verify(await download(link(page, "Download")));
  assert.equal(valid, true);
  const approval = story.find((line) => line.includes("approved"));
  for (const part of ["fay@example.com", "passkey", `id-fay at ${company.issuer}`, "finance"]) {
    assert(approval.includes(part), `${part} is not in: ${approval}`);
  }
  assert.doesNotMatch(approval, /chess-club/);
});

test("somebody who has left a policy's group cannot approve for it", async (t) => {
  const page = await employee(t, server, "gus", ["staff", "finance"]);
  const action = await server.propose("pay", { amount: 6 });
  await button(card(page, action), "Approve").waitFor();

  company.employ("gus", ["staff"]);
  await goToCompany(page);

  await card(page, action).waitFor();
  assert.equal(await button(card(page, action), "Approve").count(), 0);
});

test("a key cannot be named as a provider's group", async () => {
  await assert.rejects(server.newKey("sso:finance", "reviewer"), /stands for a group/);
});

for (const [login, groups] of [
  ["ira", ["staff"]],
  ["ike", []],
]) {
  test(`an admin's invitation ends when they come back with ${groups.length} lesser groups`, async (t) => {
    const page = await employee(t, server, login, ["it"]);
    await page.goto("/keys");
    await page.getByRole("textbox", { name: "Name, for People" }).fill("guest");
    await button(page, "Invite").click();
    await page.locator("#invitation code").waitFor();
    const invited = async () => (await server.api("/v1/invitations")).invitations.length;
    const before = await invited();

    company.employ(login, groups);
    await attempt(t, server, login);

    assert.equal(await invited(), before - 1);
  });
}

test("an account keeps its name when the address changes", async (t) => {
  const page = await employee(t, server, "hal", ["staff"]);
  company.employ("hal", ["staff"], { email: "henry@example.com" });

  await goToCompany(page, "/account");

  assert.equal(await heading(page, "hal@example.com").count(), 1);
  assert.deepEqual(await accountsOf("henry"), []);
});

test("another person with the same address does not get the account", async (t) => {
  await employee(t, server, "ida", ["it"]);
  company.employ("ivo", ["staff"], { email: "ida@example.com" });

  const response = await attempt(t, server, "ivo");

  assert.match(await response.text(), /Somebody else at the provider has the account/);
  assert.deepEqual(await rolesOf("ida"), ["admin"]);
});

test("somebody who was removed at the provider cannot sign in again", async (t) => {
  const page = await employee(t, server, "jo", ["staff"]);
  company.dismiss("jo");

  await goToCompany(page);
  await logIn(page, "jo");

  assert.match(await words(page), /refused.*access_denied/);
  await assertSignedOut(page);
});

test("somebody who is refused for having lost all groups is signed out elsewhere", async (t) => {
  const earlier = await employee(t, server, "kai", ["it"]);
  company.employ("kai", []);

  const response = await attempt(t, server, "kai");

  assert.match(await response.text(), /refused/);
  await assertSignedOut(earlier);
});

test("a revoked account stays out until its name is invited", async (t) => {
  const page = await employee(t, server, "lu", ["staff"]);
  const [{ id }] = await accountsOf("lu");
  await server.cli("key", "revoke", id);
  await assertSignedOut(page);
  await goToCompany(page);
  assert.match(await words(page), /was revoked/);

  await server.invite("lu@example.com", "admin");
  await goToCompany(page);
  await createPasskey(page);

  assert.deepEqual(await rolesOf("lu"), ["reviewer"]);
  await approve(page, await server.propose("refund", { order: "L-1" }));
});

test("the log has no code, token or secret", () => {
  assert(company.secrets.length > 1);
  assert.deepEqual(
    company.secrets.filter((secret) => server.log().includes(secret)),
    [],
  );
});
