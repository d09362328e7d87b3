import assert from "node:assert/strict";
import test from "node:test";
import { button, card, person } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const server = await serve();

/** Presses each page's button, and lets no answer reach the server until all are on their way. */
async function race(action, ...presses) {
  const path = `/actions/${action.id}/review`;
  const start = Promise.withResolvers();
  let ready = 0;
  const answers = presses.map(async ([page, name]) => {
    await page.route(path, async (route) => {
      if (++ready === presses.length) start.resolve();
      await start.promise;
      await route.continue();
    });
    const [answer] = await Promise.all([
      page.waitForResponse(path),
      button(card(page, action), name).click(),
    ]);
    return answer.status();
  });
  return Promise.all(answers);
}

/** The reviews in the action's evidence. */
async function reviews({ id }) {
  const { valid, story } = await server.api(`/v1/actions/${id}/verification`);
  assert(valid);
  return story.filter((line) => /\b(approved|rejected)\b/i.test(line));
}

async function grants(action) {
  const claims = await Promise.all([action.claim(), action.claim()]);
  return claims.filter(({ granted }) => granted).length;
}

test("an approval and a rejection at once give one outcome, which both people see", async (t) => {
  const [ann, bo] = [await person(t, server, "ann"), await person(t, server, "bo")];
  const action = await server.propose("refund", { order: "A-1" });

  const statuses = await race(action, [ann, "Approve"], [bo, "Reject"]);

  assert.deepEqual(statuses.toSorted(), [200, 409]);
  const isApproved = statuses[0] === 200;
  assert.equal((await action.now()).state, isApproved ? "allowed" : "rejected");
  const outcome = isApproved ? "Approved by ann" : "Rejected by bo";
  for (const page of [ann, bo]) await card(page, action).getByText(outcome).waitFor();
  assert.equal((await reviews(action)).length, 1);
  assert.equal(await grants(action), isApproved ? 1 : 0);
});

test("two approvals at once are one approval, and one grant", async (t) => {
  const [cy, di] = [await person(t, server, "cy"), await person(t, server, "di")];
  const action = await server.propose("refund", { order: "A-2" });

  assert.deepEqual(await race(action, [cy, "Approve"], [di, "Approve"]), [200, 200]);

  const { approvers, review } = await action.now();
  assert.deepEqual(approvers, [review.reviewer]);
  for (const page of [cy, di]) {
    await card(page, action).getByText(`Approved by ${review.reviewer}`).waitFor();
  }
  assert.equal((await reviews(action)).length, 1);
  assert.equal(await grants(action), 1);
});

test("a rule for two reviewers needs two people, not two passkeys", async (t) => {
  const [laptop, phone] = [await person(t, server, "ed"), await person(t, server, "ed")];
  const action = await server.propose("wire_transfer", { amount: 9000 });

  await race(action, [laptop, "Approve"], [phone, "Approve"]);

  const { state, approvers } = await action.now();
  assert.deepEqual({ state, approvers }, { state: "pending", approvers: ["ed"] });
  assert.equal(await grants(action), 0);
  for (const page of [laptop, phone]) {
    await card(page, action).getByText("Approved by ed so far. It still needs").waitFor();
    assert.equal(await button(card(page, action), "Approve").count(), 0);
  }

  const held = card(await person(t, server, "flo"), action);
  await button(held, "Approve").click();
  await held.getByText("allowed", { exact: true }).waitFor();
  assert.deepEqual((await action.now()).approvers, ["ed", "flo"]);
  assert.equal((await reviews(action)).length, 2);
  assert.equal(await grants(action), 1);
});

test("a reviewer allows a target for the session, and her passkey signs that", async (t) => {
  const page = await person(t, server, "remy");
  const chat = { session: "remembered" };
  await (await server.propose("read_ticket", {}, chat)).claim();
  const first = await server.propose("send_email", { to: "kim@example.com", body: "Hi" }, chat);
  const held = card(page, first);
  const question = page.waitForEvent("dialog");

  await button(held, "Allow for the rest of the session").click();

  assert.match((await question).message(), /kim@example.com/);
  await held.getByText("with its targets allowed for the rest of the session").waitFor();
  const second = await server.propose("send_email", { to: "kim@example.com", body: "More" }, chat);
  assert.equal(second.state, "allowed");
});
