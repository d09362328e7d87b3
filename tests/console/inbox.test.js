import assert from "node:assert/strict";
import test from "node:test";
import { button, card, field, follow, heading, link, PHONE, person } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const server = await serve();

test("a deeply nested value can be read on a phone", async (t) => {
  let order = "the innermost";
  for (let level = 0; level < 20; level++) order = level % 3 ? { within: order } : [order];
  const action = await server.propose("refund", { order });
  const page = await person(t, server, "ann");
  await page.setViewportSize(PHONE);

  const box = await card(page, action).getByText("the innermost").boundingBox();
  assert(box.width > 100 && box.x + box.width < PHONE.width, JSON.stringify(box));
});

test("a reason that is being typed outlasts another's approval", async (t) => {
  const action = await server.propose("wire_transfer", { to: "B-1" });
  const [bo, cy] = [await person(t, server, "bo"), await person(t, server, "cy")];
  const reason = card(bo, action).getByRole("textbox", { name: "Reason" });
  await reason.fill("I rang the");

  await button(card(cy, action), "Approve").click();
  await card(bo, action).getByText("Approved by cy").waitFor();

  await bo.keyboard.type(" bank");
  assert.equal(await reason.inputValue(), "I rang the bank");
});

test("a reason that is being typed is still shown once another has rejected the call", async (t) => {
  const action = await server.propose("refund", { order: "B-2" });
  const held = card(await person(t, server, "hal"), action);
  await field(held, "Reason").fill("I rang the");

  await server.review(action.id, "reject");

  await held.getByText("Rejected by desk").waitFor();
  assert.match(await held.textContent(), /You had typed: I rang the/);
});

test("a card says whether its client is waiting, and a retry has its earlier attempt", async (t) => {
  const propose = () => server.propose("refund", { order: "R-1" }, { session: "retried" });
  const first = await propose();
  const page = await person(t, server, "ed");
  await card(page, first).getByText("No client is waiting").waitFor();

  const claim = "the-first-attempts-token";
  const waiting = first.claim({ claim, wait: 60 });
  await card(page, first).getByText("Its client is waiting").waitFor();
  await button(card(page, first), "Approve").click();
  assert.equal((await waiting).next, "run");

  await first.report({ claim, status: "failed", result: "the bank hung up" });
  const retry = await propose();
  await card(page, retry).getByText("the bank hung up").waitFor();
  await button(card(page, retry), "Approve").click();
  assert.equal((await retry.claim({ wait: 60 })).next, "run");
  assert.equal((await first.now()).state, "reconciled");
});

test("the inbox says when more are waiting than it lists", async (t) => {
  const page = await person(t, server, "di");
  for (const round of ["from one page", "with older ones behind it"]) {
    const burst = Promise.withResolvers();
    const paused = Promise.withResolvers();
    await page.route("/pulse", async (route) => {
      paused.resolve();
      await burst.promise;
      await route.continue();
    });
    await paused.promise;
    for (let order = 0; order < 25; order++) await server.propose("refund", { order });
    burst.resolve();

    const loaded = page.waitForEvent("load");
    await page.getByRole("link", { name: "More are waiting" }).click();
    await loaded;
    await page.getByRole("link", { name: "Older ones" }).waitFor();
    assert.equal(await page.getByRole("article").count(), 20, round);
  }
});

test("an emptied page of older calls does not say that nothing waits", async (t) => {
  const own = await serve();
  const oldest = await own.propose("refund", { order: "the oldest" });
  for (let order = 0; order < 20; order++) await own.propose("refund", { order });
  const page = await person(t, own, "flo");
  await follow(link(page, "Older ones"));
  await button(card(page, oldest), "Reject").click();
  await link(page, "To approve 20 waiting").waitFor();

  await page.reload();

  await heading(page, "No older one is left").waitFor();
  await follow(link(page, "Go to the newest"));
  assert.equal(await page.getByRole("article").count(), 20);
});

test("Back from a long call on a phone leads to the next card", async (t) => {
  const own = await serve();
  const short = (order) => own.propose("refund", { order });
  for (let order = 0; order < 6; order++) await short(order);
  const next = await short("next");
  const long = await own.propose("refund", { note: "word ".repeat(2000) });
  const page = await person(t, own, "gus");
  for (let order = 6; order < 9; order++) await short(order);
  await page.setViewportSize(PHONE);
  await page.reload();
  await card(page, long).evaluate((card) => card.scrollIntoView());
  await follow(link(card(page, long), "Open it to read them all"));
  await follow(button(page, "Approve"));

  await page.goBack();

  await card(page, long).waitFor({ state: "detached" });
  const { y } = await card(page, next).boundingBox();
  assert(y > -1 && y < PHONE.height / 2, `the next card is at ${y}`);
});
