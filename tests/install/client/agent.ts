// Asks through the client for a refund, for the same one again, and for one that is too large.
import assert from "node:assert/strict";
import { appendFileSync } from "node:fs";
import { type ClientOptions, DeniedError, Wardkey } from "wardkey-client";

// @ts-expect-error This would pass if the package's types had decayed to `any`.
({ timeoutSeconds: "soon" }) satisfies ClientOptions;

async function refund({ order, amount }: { order: string; amount: number }) {
  appendFileSync("payments.txt", `${order} ${amount}\n`);
  return "paid";
}

const ask = (chat: string, order: string, amount: number) =>
  new Wardkey().session(chat).guard("refund", refund)({ order, amount });

assert.equal(await ask("chat-1", "A-1", 15), "paid");
await assert.rejects(ask("chat-2", "A-1", 15), DeniedError);
await assert.rejects(ask("chat-3", "A-2", 500), DeniedError);
