import assert from "node:assert/strict";
import test from "node:test";
import { button, card, doubleClick, field, person, postsOf } from "./support/browser.js";
import { slowDown } from "./support/network.js";
import { serve } from "./support/wardkey.js";

const server = await serve();

test("a double click on Approve does not reject a call that needs two people", async (t) => {
  const action = await server.propose("wire_transfer", { amount: 9000 });
  const page = await person(t, server, "ann");
  const held = card(page, action);
  const rejectBefore = await button(held, "Reject").boundingBox();
  const posts = postsOf(page);

  await doubleClick(button(held, "Approve"), () => held.getByText("Approved by ann").waitFor());

  assert.equal((await button(held, "Reject").boundingBox()).x, rejectBefore.x);
  await page.reload();
  assert.deepEqual(posts, [`/actions/${action.id}/review`]);
  assert.partialDeepStrictEqual(await action.now(), { state: "pending", approvers: ["ann"] });
});

test("a double click makes one key, which is shown and listed", async (t) => {
  const page = await person(t, server, "bo", "admin");
  await page.goto("/keys");
  await field(page, "Name, for Programs").fill("billing");

  await button(page, "Make a key").dblclick();

  await page.getByRole("rowheader", { name: "billing" }).waitFor();
  const secret = await page.locator("#secret code").textContent();
  assert.deepEqual((await server.api("/v1/actions", undefined, secret)).actions, []);
  assert.equal((await server.keysOf("billing")).length, 1);
});

test("pressing again while the answer is on its way sends nothing more", async (t) => {
  const page = await person(t, server, "cy", "admin");
  await page.goto("/keys");
  await field(page, "Name, for People").fill("di");
  await slowDown(page);
  const posts = postsOf(page);

  await button(page, "Invite").dblclick();
  await page.keyboard.press("Enter");

  await button(page, "End the invitation for di").waitFor();
  assert.deepEqual(posts, ["/keys"]);
});

test("no button moves when the card above it is answered elsewhere", async (t) => {
  const lower = await server.propose("refund", { order: "M-1" });
  const upper = await server.propose("refund", { order: "M-2" });
  const page = await person(t, server, "ed");
  const approve = button(card(page, lower), "Approve");
  await approve.hover();
  const before = await approve.boundingBox();

  await server.review(upper.id, "reject", "Not this one. ".repeat(70));
  await server.propose("refund", { order: "M-3" });
  await card(page, upper).getByText("Rejected by desk").waitFor();
  await page.getByText("M-3", { exact: true }).waitFor();

  const after = await approve.boundingBox();
  assert(Math.hypot(after.x - before.x, after.y - before.y) < 2, JSON.stringify({ before, after }));
});
