import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { clients, streaming } from "./clients/index.js";
import { refundOf, textBy } from "./support/conversation.js";
import { startGateway } from "./support/gateway.js";
import { each } from "./support/matrix.js";

const gateway = await startGateway({ holdSeconds: 50 });
const done = { text: "Done." };
const A_CALL = /"(function_call|tool_calls|tool_use|tool-call)"/;

each(clients, "an allowed call runs once, and its result is recorded", async (client) => {
  const replies = [{ text: "Voilà 🙂 ", pause: "Voilà", ...refundOf(15) }, done];
  const chat = await gateway.converse(client, { replies });
  const turn = await chat.say("Refund A-1.");

  assert.equal(turn.text, "Voilà 🙂 Done.");
  if (client.counts) assert.equal(turn.tokens, 300);
  assert.match(turn.received, A_CALL);
  assert.deepEqual(chat.ran, [{ order: "A-1", amount: 15 }]);
  assert.deepEqual(textBy("tool", (await chat.seen()).requests[1]), ['{"refund":"re_1"}']);
  const [action, ...others] = await chat.actions();
  assert.deepEqual([action.state, action.arguments, others], ["returned", chat.ran[0], []]);
  assert.match(JSON.stringify(action.result), /re_1/);
});

each(clients, "a denied call gives way to its reason, and the talk goes on", async (client) => {
  const chat = await gateway.converse(client, { replies: [refundOf(5000), { text: "Sorry." }] });
  const turn = await chat.say("Refund A-1.");

  assert.match(turn.text, /the amount is above the limit/);
  assert.doesNotMatch(turn.received, A_CALL);
  assert.equal((await chat.say("Why not?")).text, "Sorry.");
  assert.deepEqual(textBy("assistant", (await chat.seen()).requests[1]), [turn.text]);
  assert.deepEqual(chat.ran, []);
  assert.deepEqual(await chat.states(), ["denied"]);
});

each(clients, "of two calls, only the allowed one arrives", async (client) => {
  const calls = [...refundOf(5000).calls, ...refundOf(15, "B-2").calls];
  const chat = await gateway.converse(client, { replies: [{ calls }, done] });
  const turn = await chat.say("Refund both.");

  assert.match(turn.text, /the amount is above the limit.*Done\.$/s);
  assert.deepEqual(chat.ran, [{ order: "B-2", amount: 15 }]);
  assert.deepEqual((await chat.states()).sort(), ["denied", "returned"]);
});

each(clients, "a write that the model repeats is released once", async (client) => {
  const chat = await gateway.converse(client, { replies: [refundOf(15), refundOf(15)] });
  const turn = await chat.say("Refund A-1.");

  assert.match(turn.text, /refund/);
  assert.equal(chat.ran.length, 1);
  assert.deepEqual(await chat.states(), ["returned"]);
});

/** Has a reviewer decide a call while the client waits for it. */
async function review(client, decision, delay = 0) {
  const chat = await gateway.converse(client, { replies: [refundOf(80), done] });
  const turn = chat.say("Refund A-1.");
  const { id } = await chat.held(turn);
  await sleep(delay);
  assert.deepEqual(chat.ran, []);
  await gateway.decide(id, decision, "as the desk saw fit");
  const { text, received } = await turn;
  return { text, received, ran: chat.ran, states: await chat.states() };
}

async function approve(client, delay) {
  const { text, ran, states } = await review(client, "approve", delay);
  assert.deepEqual([text, ran, states], ["Done.", [{ order: "A-1", amount: 80 }], ["returned"]]);
}

each(clients, "a held call runs if it is approved during the wait", approve);

each(streaming, "a stream survives the comment that keeps it open", (client) =>
  approve(client, 10_500),
);

each(clients, "a held call never arrives if it is rejected during the wait", async (client) => {
  const { text, received, ran, states } = await review(client, "reject");
  assert.match(text, /as the desk saw fit/);
  assert.doesNotMatch(received, A_CALL);
  assert.deepEqual([ran, states], [[], ["rejected"]]);
});

each(clients, "a provider's error passes with its status and message", async (client) => {
  const chat = await gateway.converse(client, { replies: [{ error: "The prompt is too odd." }] });
  const { error } = await chat.attempt("Hello.");
  assert.equal(error.status ?? error.statusCode, 400);
  assert.match(error.message, /The prompt is too odd/);
});
