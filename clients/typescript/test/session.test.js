import assert from "node:assert/strict";
import { test } from "node:test";
import {
  ApprovalPendingError,
  currentActionId,
  DeniedError,
  UnavailableError,
  Wardkey,
} from "wardkey-client";
import { eventually, listen } from "../../../tests/support/launcher.js";
import { newSession, refundOf, serve } from "./wardkey.js";

const server = await serve(`
[[rules]]
id = "no-passwords"
tools = ["memory:write"]
when = "args.content.contains('password')"
then = "deny"
`);

test("a guarded function returns its result, and throws a verdict", async () => {
  const session = newSession();
  const refund = session.guard("refund", currentActionId, { waitSeconds: 0 });
  assert.equal((await session.client.get(await refund({ amount: 15 }))).state, "returned");
  await assert.rejects(refund({ amount: 5000 }), DeniedError);
  await assert.rejects(refund({ amount: 80 }), ApprovalPendingError);
  await assert.rejects(refund(15), { code: "not_json" });
  assert.throws(() => session.guard("refund", assert.fail, { action: undefined }), {
    code: "misconfigured",
  });
});

test("a guarded function waits in place, and runs the arguments that were judged", async () => {
  const given = { amount: 80 };
  async function onPending({ id }) {
    given.amount = 5000;
    await server.review(id, "approve");
  }
  const refund = newSession().guard("refund", ({ amount }) => amount, { onPending });
  assert.equal(await refund(given), 80);
});

test("an abort ends a wait with the signal's reason", async () => {
  const stop = new AbortController();
  const options = { signal: stop.signal, onPending: () => stop.abort(new RangeError("Gone.")) };
  await assert.rejects(
    newSession().guard("refund", assert.fail, options)({ amount: 80 }),
    RangeError,
  );
});

test("an exception's message is recorded only on request", async () => {
  class BankError extends Error {}
  for (const [recordErrorMessages, error] of [
    [undefined, "BankError"],
    [true, "BankError: No funds."],
  ]) {
    let id;
    const attempted = newSession({ recordErrorMessages }).attempt(refundOf(15), () => {
      id = currentActionId();
      throw new BankError("No funds.");
    });
    await assert.rejects(attempted, BankError);
    assert.deepEqual((await server.getAction(id)).result, { error });
  }
});

test("a session answers only for its own actions", async () => {
  const { action } = await newSession().attempt(refundOf(50), assert.fail);
  await newSession().confirm(action.id);
  await newSession().decline(action.id);
  assert.equal((await server.getAction(action.id)).state, "pending");
});

test("a proposal claims nothing, and an attempt takes it up", async () => {
  const session = newSession();
  const proposed = await session.propose(refundOf(15, { callId: "c1" }));
  const { action } = await session.attempt(refundOf(15, { callId: "c1" }), () => "Paid.");
  assert.deepEqual([proposed.state, action.id, action.state], ["allowed", proposed.id, "returned"]);
});

test("labels cross to a sub-agent's key, and back", async () => {
  const session = newSession();
  const clerk = session.subagent(new Wardkey({ key: await server.newKey("clerk", "agent") }));
  const send = { tool: "send", arguments: { to: "eve@evil.example" } };
  for (const each of [clerk, session])
    assert.equal((await each.attempt(send, assert.fail)).status, "held");
});

test("a session says where its held calls stand", async () => {
  const session = newSession();
  assert.equal(await session.heldMessage(), undefined);
  const { action } = await session.attempt(refundOf(80), assert.fail);
  assert.deepEqual(
    (await session.held()).actions.map(({ id }) => id),
    [action.id],
  );
  assert.match(await session.heldMessage(), /refund/);
});

test("another end user learns nothing of a session's held calls", async () => {
  const ada = new Wardkey().session("shared", { endUser: "ada" });
  await ada.attempt(refundOf(80), assert.fail);
  assert.match(await ada.heldMessage(), /refund/);
  assert.equal(await ada.client.session("shared", { endUser: "eve" }).heldMessage(), undefined);
});

test("with the server down, noting works, no held call is known and nothing runs", async () => {
  const session = newSession({ url: await listen((_, response) => response.destroy()) });
  session.noteUser(["Refund it."]);
  assert.equal(await session.heldMessage(), undefined);
  await assert.rejects(session.attempt(refundOf(15), assert.fail), UnavailableError);
});

test("a slow server delays an optional flush only briefly, and still gets the notes", async () => {
  const answers = [];
  const session = newSession({ url: await listen((_, response) => answers.push(response)) });
  session.noteAttachment();
  await session.flushIfAvailable();
  assert.equal(session.isStalled, true);
  await eventually("the request", () => answers.length > 0);
  answers[0].end(JSON.stringify({ labels: ["untrusted"] }));
  await session.flush();
  assert.deepEqual([session.isStalled, answers.length], [false, 1]);
});

test("a write to memory carries labels, and one refused piece stops all of it", async () => {
  const [writer, reader] = [newSession(), newSession()];
  const write = { stores: [writer.id], kind: "notes" };
  const content = `${"word ".repeat(110_000)}password`;
  await assert.rejects(writer.writeMemory({ ...write, content }, assert.fail), DeniedError);
  const [first] = (await server.listActions({ state: "failed" })).filter(
    ({ tool }) => tool === "memory:write",
  );
  assert.equal(first.effect, "none");

  writer.noteUntrusted("A web page");
  assert.equal(await writer.writeMemory({ ...write, content: "Likes tea." }, async () => 7), 7);
  reader.noteStores(write.stores);
  await reader.flush();
  assert.deepEqual(await reader.client.recall({ session: reader.id }), ["untrusted"]);
});
