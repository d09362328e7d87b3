import assert from "node:assert/strict";
import test from "node:test";
import { button, card, decline, field, heading, PHONE, person } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const server = await serve();

async function atQueue(t, name) {
  const page = await person(t, server, name);
  await page.goto("/unsettled");
  return page;
}

test("a write that fails appears in the open queue and in its count", async (t) => {
  const page = await atQueue(t, "ann");
  await heading(page, "Nothing to reconcile").waitFor();

  const action = await server.failedRefund({ order: "A-1" });

  await card(page, action).waitFor();
  await page.getByRole("link", { name: "To reconcile 1 waiting" }).waitFor();
  assert.equal(await heading(page, "Nothing to reconcile").isVisible(), false);
  assert.match(await page.title(), /^\(1\) /);
});

test("on a phone a card shows its whole call, and a finding asks first and names it", async (t) => {
  const action = await server.failedRefund({
    amount: 50,
    note: "a torn seam ".repeat(6),
    order: "B-7",
  });
  const page = await atQueue(t, "bo");
  await page.setViewportSize(PHONE);
  const unsettled = card(page, action);
  const order = await unsettled.getByText("B-7", { exact: true }).boundingBox();
  assert(order.x + order.width <= PHONE.width, JSON.stringify(order));
  await field(unsettled, "How you know").fill("the bank's log");

  assert.match(await decline(button(unsettled, "It took effect")), /took effect.*B-7.*final/s);
  assert.match(await decline(button(unsettled, "It had no effect")), /no effect.*B-7/s);

  assert.equal((await action.now()).state, "failed");
});

test("settling one write keeps the note on another", async (t) => {
  const first = await server.failedRefund({ order: "C-1" });
  const second = await server.failedRefund({ order: "C-2" });
  const page = await atQueue(t, "cy");
  await field(card(page, second), "How you know").fill("I am still asking");
  await field(card(page, first), "How you know").fill("the bank's log");

  await button(card(page, first), "It took effect").click();

  await card(page, first).getByText("It took effect, says cy.").waitFor();
  assert.equal(await field(card(page, second), "How you know").inputValue(), "I am still asking");
});

test("a late result brings a settled write back, and says that it may have run twice", async (t) => {
  const hasty = await serve({
    edit: (config) => config.replace("[tools.refund]", "$&\ndeadlines.result_seconds = 1"),
  });
  const action = await hasty.perform("refund", { order: "D-1" });
  const page = await person(t, hasty, "di");
  await page.goto("/unsettled");
  const unsettled = card(page, action);
  await field(unsettled, "How you know").fill("not in the log");
  await button(unsettled, "It had no effect").click();
  await unsettled.getByText("It had no effect, says di.").waitFor();
  await hasty.perform("refund", { order: "D-1" }, { status: "returned" });

  await action.report({ status: "returned" });

  await unsettled.getByText(/reported to succeed.*it took effect twice/).waitFor();
  assert.equal(await button(unsettled, "It had no effect").count(), 0);
  await field(unsettled, "How you know").fill("it is in the log now");
  await button(unsettled, "It took effect").click();
  await unsettled.getByText("It took effect, says di.").waitFor();
  await page.reload();
  assert.equal(await unsettled.count(), 0);
});
