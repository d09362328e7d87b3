import assert from "node:assert/strict";
import test from "node:test";
import { button, card, person } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const RULES = `
[tools.ship]
once = "args.order"

[[rules]]
id = "no-large-refunds"
tools = ["refund"]
when = "args.amount > 1000"
then = "deny"
`;
const server = await serve({ edit: (config) => config + RULES });

test("a denial in observe mode says that it was not enforced", async (t) => {
  const observing = await serve({ edit: (config) => `mode = "observe"\n${config}${RULES}` });
  const action = await observing.perform("refund", { amount: 5000 }, { status: "returned" });
  const page = await person(t, observing, "ann");

  await page.goto(`/actions/${action.id}`);
  assert.match(await card(page, action).textContent(), /no-large-refunds.*was not enforced/);
  await page.goto("/actions");
  assert.match(await page.getByRole("table").textContent(), /deny, not enforced/);
});

test("an approval that a host gives in a person's name says so", async (t) => {
  const { id, digest } = await server.propose("refund", { amount: 5 });
  const page = await person(t, server, "bo");

  await server.api(`/v1/actions/${id}/review`, { decision: "approve", digest, reviewer: "bo" });

  await card(page, { id }).getByText("Approved by bo, as the host asserts").waitFor();
  await page.goto("/actions?reviewer=bo");
  assert.match(await page.getByRole("table").textContent(), /Approved by bo, as the host asserts/);
});

test("a card warns of a revoked approver, and then gives that as the cause", async (t) => {
  const action = await server.propose("wire_transfer", { amount: 9000 });
  await server.review(action.id, "approve");
  const page = await person(t, server, "cy");
  const held = card(page, action);

  const [desk] = await server.keysOf("desk");
  await server.cli("key", "revoke", desk.id);

  await held.getByText("The key of desk, who approved this, has been revoked").waitFor();
  await button(held, "Approve").click();
  await held.getByText("will not run as it stands").waitFor();
  assert.equal((await action.claim()).state, "cancelled");
  await held.getByText("cancelled", { exact: true }).waitFor();
  assert.match(await held.locator(".why").last().textContent(), /^Cancelled.*revoked/);
});

test("a card warns that its once key was spent, and then gives that as the cause", async (t) => {
  const [first, second] = [
    await server.propose("ship", { order: "A-1" }),
    await server.propose("ship", { order: "A-1" }),
  ];
  const page = await person(t, server, "di");
  const held = card(page, second);
  await button(card(page, first), "Approve").click();
  assert.equal((await first.claim({ wait: 60 })).granted, true);

  await held.getByText("Another action has since spent this call's once key").waitFor();
  await button(held, "Approve").click();
  await held.getByText("will not run as it stands").waitFor();
  assert.equal((await second.claim()).state, "denied");
  await held.getByText("denied", { exact: true }).waitFor();
  assert.match(await held.locator(".why").textContent(), /once|already/);
});
