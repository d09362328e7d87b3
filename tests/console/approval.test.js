import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import test from "node:test";
import { accept, button, card, failure, heading, person, visitor } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const server = await serve({ starter: true });

async function pinOf(page) {
  await page.goto("/account");
  return page.getByText(/^[0-9a-f]{64} \S+$/).textContent();
}

test("the first admin approves a held call, which runs once and verifies by her pin", async (t) => {
  const page = await accept(t, server, server.firstLink, "ada");
  await heading(page, "Nothing waits for your approval").waitFor();

  const action = await server.propose("refund", { order: "A-1", amount: 50 });
  assert.equal(action.state, "pending");
  const held = card(page, action);
  await held.getByText("A-1", { exact: true }).waitFor();
  assert.equal((await action.claim()).granted, false);

  await button(held, "Approve").click();
  await held.getByText("Approved by ada").waitFor();
  const claims = await Promise.all([action.claim(), action.claim(), action.claim()]);
  assert.equal(claims.filter(({ granted }) => granted).length, 1);
  assert.equal((await action.claim()).granted, false);

  await held.getByRole("link", { name: "refund" }).click();
  await heading(page, "Evidence verified").waitFor();
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("link", { name: "Download" }).click(),
  ]);
  await download.saveAs(join(server.folder, "bundle.zip"));
  writeFileSync(join(server.folder, "key.pem"), `${await server.cli("public-key")}\n`);

  async function verify(pin) {
    writeFileSync(join(server.folder, "pins"), `${pin}\n`);
    const options = ["--key", "key.pem", "--reviewers", "pins", "--json"];
    const { status, stdout, stderr } = await server.run("verify", "bundle.zip", ...options);
    assert(stdout, stderr);
    return { status, valid: JSON.parse(stdout).valid };
  }
  const own = await pinOf(page);
  const other = await pinOf(await person(t, server, "bo"));
  assert.deepEqual(await verify(own), { status: 0, valid: true });
  for (const wrong of [other, other.replace(/bo$/, "ada"), own.replace(/ada$/, "bo")]) {
    assert.deepEqual(await verify(wrong), { status: 2, valid: false }, wrong);
  }
});

test("an invitation works once, even for a page that was opened before its use", async (t) => {
  const link = await server.invite("cy");
  const early = await visitor(t, server);
  await early.goto(link);
  await button(early, "Create a passkey").waitFor();

  await accept(t, server, link);

  await button(early, "Create a passkey").click();
  assert.match(await failure(early), /invitation/i);
  assert.deepEqual(await early.context().cookies(), []);

  const late = await visitor(t, server);
  await late.goto(link);
  assert.match(await failure(late), /invitation/i);
  assert.equal(await button(late, "Create a passkey").count(), 0);
  const { keys } = await server.api("/v1/keys");
  assert.equal(keys.filter(({ name }) => name === "cy").length, 1);
});

test("signing out ends the sign-in, and the passkey starts another", async (t) => {
  const page = await person(t, server, "di");
  const [{ name, value }] = await page.context().cookies();
  const pulse = () => fetch(`${server.url}/pulse`, { headers: { cookie: `${name}=${value}` } });
  assert.equal((await pulse()).status, 200);

  await page.goto("/account");
  await button(page, "Sign out").click();
  await heading(page, "Sign in").waitFor();
  assert.deepEqual(await page.context().cookies(), []);
  assert.equal((await pulse()).status, 401);

  await page.goto("/actions");
  await button(page, "Sign in with a passkey").click();
  await heading(page, "Actions").waitFor();
  await page.getByRole("link", { name: "di reviewer" }).waitFor();
  assert.equal((await pulse()).status, 401);
});
