import assert from "node:assert/strict";
import test from "node:test";
import { button, decline, failure, field, follow, person, visitor } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const server = await serve();

async function atKeys(t, name) {
  const page = await person(t, server, name, "admin");
  await page.goto("/keys");
  return page;
}

async function assertRefused(t, invitation) {
  const page = await visitor(t, server);
  await page.goto(invitation);
  assert.match(await failure(page), /invitation/i);
  assert.equal(await button(page, "Create a passkey").count(), 0);
}

test("an invitation is listed at once, and its link stops working when it is ended", async (t) => {
  const page = await atKeys(t, "ann");
  await field(page, "Name, for People").fill("mistake");
  await button(page, "Invite").click();
  const row = page.locator("#invitations").getByRole("row", { name: "mistake" });
  assert.match(await row.textContent(), /reviewer.*by ann/);
  const invitation = await page.locator("#invitation code").textContent();
  const end = button(page, "End the invitation for mistake");
  assert.match(await decline(end), /mistake as reviewer/);
  await field(page, "Name, for Programs").fill("half typed");

  await follow(end);

  assert.equal(await row.count(), 0);
  assert.equal(await field(page, "Name, for Programs").inputValue(), "half typed");
  await assertRefused(t, invitation);
});

test("revoking a person names them, and ends their spare invitation", async (t) => {
  await person(t, server, "bo");
  const spare = await server.invite("bo");
  const page = await atKeys(t, "cy");
  assert.match(await decline(button(page, "Revoke bo")), /reviewer account of bo/);
  assert.equal((await server.keysOf("bo")).length, 1);

  await follow(button(page, "Revoke bo"));

  assert.equal(await page.getByRole("rowheader", { name: "bo", exact: true }).count(), 0);
  await assertRefused(t, spare);
});

test("a second invitation in the same tab takes the place of the first", async (t) => {
  const page = await visitor(t, server);
  await page.goto(await server.invite("di"));
  await page.getByText("You will join as reviewer").waitFor();

  await page.goto(await server.invite("ed", "auditor"));

  await page.getByText("You will join as auditor").waitFor();
  assert.equal(await field(page, "Your name").inputValue(), "ed");
});
