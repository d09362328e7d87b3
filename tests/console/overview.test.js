import assert from "node:assert/strict";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import test from "node:test";
import { eventually } from "../support/launcher.js";
import { button, decline, field, follow, heading, person } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

test("a reviewer halts every call, and only an admin lifts the halt", async (t) => {
  const { propose, ...own } = await serve();
  const [reviewer, admin] = [await person(t, own, "bo"), await person(t, own, "cy", "admin")];
  const lookUp = async () => (await propose("look_up_order", { order: "A-1" })).state;
  assert.equal(await lookUp(), "allowed");

  await reviewer.goto("/overview");
  await reviewer.getByRole("textbox", { name: "Reason" }).fill("odd refunds");
  await button(reviewer, "Halt now").click();
  await heading(reviewer, "Halt halted").waitFor();
  await reviewer.waitForLoadState();
  assert.equal(await lookUp(), "denied");
  assert.equal(await button(reviewer, "Lift").count(), 0);

  await admin.reload();
  await admin.getByText("Every call of every agent is denied.").waitFor();
  await admin.goto("/overview");
  await button(admin, "Lift").click();
  await heading(admin, "Halt off").waitFor();
  assert.equal(await lookUp(), "allowed");
});

test("a halt of one agent names it, and its reason is shown before and after the lift", async (t) => {
  const page = await person(t, await serve(), "ann", "admin");
  await page.goto("/overview");
  assert.equal(
    await decline(button(page, "Halt now")),
    "Deny every call of every agent from now on?",
  );
  await field(page, "Agent").fill("support");
  await field(page, "Reason").fill("odd refunds");
  assert.equal(await decline(button(page, "Halt now")), "Deny every call of support from now on?");

  await follow(button(page, "Halt now"));
  await page.getByText("Every call of support is denied.").waitFor();
  assert.match(await decline(button(page, "Lift")), /halt of support.*ann halted it: odd refunds/s);

  await follow(button(page, "Lift"));
  await page.getByText("ann lifted the halt of support").waitFor();
  await page.getByText("ann halted support: odd refunds").waitFor();
});

test("holds are counted by rule and tool, with what the reviewers answered", async (t) => {
  const server = await serve();
  for (const answer of ["approve", "approve", "reject"]) {
    await server.review((await server.propose("refund", {})).id, answer);
  }
  const { id } = await server.propose("wire_transfer", {});
  await server.api(`/v1/actions/${id}/cancel`, {});
  await server.propose("look_up_order", {});
  const page = await person(t, server, "ann");

  await page.goto("/overview");

  const rows = await page.locator("#holds tbody tr").all();
  assert.deepEqual(await Promise.all(rows.map((row) => row.getByRole("cell").allTextContents())), [
    ["refund", "3 held", "2 approved", "1 rejected", "0 lapsed"],
    ["wire_transfer", "1 held", "0 approved", "0 rejected", "1 lapsed"],
  ]);
  assert.match(await rows[1].getByRole("rowheader").textContent(), /two-people/);
});

test("the ledger's card says what it covers, and the whole check finds an old change", async (t) => {
  const server = await serve();
  for (let order = 0; order < 30; order++) await server.propose("refund", { order });
  const page = await person(t, server, "ann", "auditor");
  await page.goto("/overview");
  await button(page, "Check every event").click();
  await page.getByText(/^All \d+ events are signed and in one chain/).waitFor();

  const database = new DatabaseSync(join(server.folder, "wardkey-data/ledger.sqlite"));
  database.exec("PRAGMA busy_timeout = 60000");
  await eventually("the journal's fold", () => !database.prepare("SELECT 1 FROM journal").get());
  database.exec("UPDATE events SET body = replace(body, '\"20', '\"19') WHERE seq = 19");
  database.close();
  await page.reload();
  await page.getByText("Not checked on this page").waitFor();
  await button(page, "Check every event").click();

  assert.match(await page.locator("#checked .banner").textContent(), /damaged at event 19\b/);
});
