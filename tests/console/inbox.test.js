import assert from "node:assert/strict";
import test from "node:test";
import { button, card, person } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const server = await serve();

test("a deeply nested value can be read on a phone", async (t) => {
  let order = "the innermost";
  for (let level = 0; level < 20; level++) order = level % 3 ? { within: order } : [order];
  const action = await server.propose("refund", { order });
  const page = await person(t, server, "ann");
  await page.setViewportSize({ width: 390, height: 800 });

  const box = await card(page, action).getByText("the innermost").boundingBox();
  assert(box.width > 100 && box.x + box.width < 390, JSON.stringify(box));
});

test("a reason that is being typed outlasts another's approval", async (t) => {
  const action = await server.propose("wire_transfer", { to: "B-1" });
  const [bo, cy] = [await person(t, server, "bo"), await person(t, server, "cy")];
  const reason = card(bo, action).getByRole("textbox", { name: "Reason" });
  await reason.fill("I rang the");

  await button(card(cy, action), "Approve").click();
  await card(bo, action).getByText("Approved by cy").waitFor();

  assert.equal(await reason.inputValue(), "I rang the");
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
