import assert from "node:assert/strict";
import test from "node:test";
import { button, card, field, nextRefresh, person, postsOf } from "./support/browser.js";
import { holdAnswer, slowDown } from "./support/network.js";
import { serve } from "./support/wardkey.js";

const server = await serve();

test("a list that was fetched before an approval does not undo it on the page", async (t) => {
  const action = await server.propose("refund", { order: "S-1" });
  const page = await person(t, server, "ann");
  const stale = await holdAnswer(page, "/");
  const later = await server.propose("refund", { order: "S-2" });
  await stale.answered;
  await button(card(page, action), "Approve").click();
  await card(page, action).getByText("Approved by ann").waitFor();

  const fresh = await holdAnswer(page, "/");
  stale.deliver();
  await fresh.answered;

  assert.equal(await button(card(page, action), "Approve").count(), 0);
  fresh.deliver();
  await card(page, later).waitFor();
});

test("cards that are double-clicked in a row are each approved once", async (t) => {
  const actions = [];
  for (const order of ["T-1", "T-2", "T-3"])
    actions.push(await server.propose("refund", { order }));
  const page = await person(t, server, "bo");
  await slowDown(page);
  const posts = postsOf(page);

  for (const { id } of actions) {
    const sent = page.waitForRequest(`/actions/${id}/review`);
    await button(card(page, { id }), "Approve").dblclick();
    await sent;
  }

  for (const action of actions) await card(page, action).getByText("Approved by bo").waitFor();
  await nextRefresh(page);
  for (const action of actions)
    assert.equal(await card(page, action).getByRole("button").count(), 0);
  assert.deepEqual(
    posts,
    actions.map(({ id }) => `/actions/${id}/review`),
  );
});

test("the result of a draft is not shown beside a text that has changed since", async (t) => {
  const page = await person(t, server, "cy", "admin");
  await page.goto("/policy");
  const source = field(page, "Edit this version");
  const active = await source.inputValue();
  await source.fill(`${active}\n[tools.first]\n`);
  const result = await holdAnswer(page, "/policy");
  await button(page, "Try the draft").click();
  await result.answered;

  await source.fill(`${active}\n[tools.second]\n`);
  result.deliver();

  await page.locator("[aria-busy]").waitFor({ state: "detached" });
  assert.equal(await page.locator("#replay").textContent(), "");
});

test("a page says when it has lost the server, and catches up afterward", async (t) => {
  const page = await person(t, server, "di");
  await page.context().setOffline(true);
  await page.getByText("The server cannot be reached").waitFor();
  const action = await server.propose("refund", { order: "U-1" });

  await page.context().setOffline(false);

  await card(page, action).waitFor();
  assert.equal(await page.getByText("The server cannot be reached").count(), 0);
});
