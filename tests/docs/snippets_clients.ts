// The TypeScript blocks of adapters.md in their settings. test_docs.py says how this file is filled in.
import assert from "node:assert/strict";
import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import type { Session } from "wardkey-client";

const ran = (block: string) => appendFileSync(String(process.env.RAN), `${block}\n`);

type Refund = { order: string; amount: number };
const refunds: number[] = [];
const payments = {
  refund({ amount }: Refund) {
    refunds.push(amount);
    return "Refunded.";
  },
};
const delivered: unknown[] = [];
const deliver = (...message: unknown[]) => delivered.push(message);
const receiver = createServer().listen(7342, "127.0.0.1");

// <- adapters.md: session.guard(
assert.deepEqual(refunds, [15]);

// <- adapters.md: session.attempt(
// <- adapters.md: verifyNotice(
{
  const [session, args] = [client.session("chat-2"), { order: "A-2", amount: 80 }];
  assert.match(String(await callRefund(session, args, "call-1")), /pending/);
  const action = await session.propose({ tool: "refund", arguments: args, callId: "call-1" });
  const noticed = once(receiver, "request");
  await new Wardkey({ key: process.env.REVIEWER_KEY }).review(action, { decision: "approve" });
  const [request, response] = await noticed;
  await onNotice(await text(request), new Headers(request.headers));
  response.end();
  assert.deepEqual(delivered, [["chat-2", "Refunded."]]);
}
receiver.close().closeAllConnections();

for (const saidYes of [false, true]) {
  const [args, callId] = [{ order: "A-3", amount: saidYes ? 40 : 30 }, `call-${saidYes}`];
  const action = await session.propose({ tool: "refund", arguments: args, callId });
  // <- adapters.md: session.confirm(
  assert.equal(answer === "Refunded.", saidYes);
}
assert.deepEqual(refunds, [15, 80, 40]);
