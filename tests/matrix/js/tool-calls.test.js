import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { z } from "zod";
import { clients, frameworks, streaming } from "./clients/index.js";
import { refundOf, textBy } from "./support/conversation.js";
import { startGateway } from "./support/gateway.js";
import { each } from "./support/matrix.js";

const gateway = await startGateway({ holdSeconds: 50 });
const done = { text: "Done." };
const A_CALL = /"(function_call|tool_calls|tool_use|tool-call)"/;
const DENIAL = /^Wardkey:.*the amount is above the limit/;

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

each(clients, "the model answers a denial, and the talk goes on", async (client) => {
  const replies = [refundOf(5000), { text: "Sorry." }, { text: "It is too much." }];
  const chat = await gateway.converse(client, { replies });
  const turn = await chat.say("Refund A-1.");

  assert.equal(turn.text, "Sorry.");
  assert.doesNotMatch(turn.received, A_CALL);
  assert.equal((await chat.say("Why not?")).text, "It is too much.");
  const [, second, last] = (await chat.seen()).requests;
  assert.match(textBy("tool", second).join("\n"), DENIAL);
  assert.equal(textBy("assistant", last).at(-1), "Sorry.");
  assert.deepEqual(chat.ran, []);
  assert.deepEqual(await chat.states(), ["denied"]);
});

each(clients, "after a denial the model can take another way", async (client) => {
  const replies = [{ text: "First. ", ...refundOf(5000) }, refundOf(15), done];
  const chat = await gateway.converse(client, { replies });

  // Only a stream has shown the refused reply's text by the time that its call is judged.
  const shown = client.streamed ? /^First\.\s+Done\.$/ : /^Done\.$/;
  assert.match((await chat.say("Refund A-1.")).text, shown);
  assert.deepEqual(chat.ran, [{ order: "A-1", amount: 15 }]);
  assert.equal(textBy("tool", (await chat.seen()).requests[2]).at(-1), '{"refund":"re_1"}');
  assert.deepEqual(await chat.states(), ["denied", "returned"]);
});

each(frameworks, "the answer to a denial has the form that was asked for", async (client) => {
  const replies = [refundOf(5000), { json: { refunded: false } }];
  const chat = await gateway.converse(client, { replies });
  const { output } = await chat.say("Refund A-1.", z.object({ refunded: z.boolean() }));

  assert.deepEqual([output, chat.ran], [{ refunded: false }, []]);
});

each(clients, "a model that insists is stopped, and the client does not retry", async (client) => {
  const replies = [5001, 5002, 5003, 5004, 5005].map((amount) => refundOf(amount));
  const chat = await gateway.converse(client, { replies });
  const { error } = await chat.attempt("Refund A-1.");

  assert.match(error.message, /could not be made.*`refund`/);
  // Of an error in a Messages stream, Mastra keeps only the type and the message.
  if (client.name !== "mastra messages stream") {
    assert.match(inspect(error, { depth: 6 }), /calls_refused/);
  }
  assert.deepEqual([chat.ran, (await chat.seen()).requests.length], [[], 4]);
});

each(
  clients,
  "of two calls, the allowed one arrives and the model hears of both",
  async (client) => {
    const calls = [...refundOf(5000).calls, ...refundOf(15, "B-2").calls];
    const chat = await gateway.converse(client, { replies: [{ calls }, done] });

    assert.equal((await chat.say("Refund both.")).text, "Done.");
    assert.deepEqual(chat.ran, [{ order: "B-2", amount: 15 }]);
    const [denial, ...results] = textBy("tool", (await chat.seen()).requests[1]).sort();
    assert.match(denial, DENIAL);
    assert.deepEqual(results, ['{"refund":"re_1"}']);
    assert.deepEqual((await chat.states()).sort(), ["denied", "returned"]);
  },
);

each(clients, "a write that the model repeats is released once", async (client) => {
  const chat = await gateway.converse(client, { replies: [refundOf(15), refundOf(15), done] });

  assert.equal((await chat.say("Refund A-1.")).text, "Done.");
  assert.match(textBy("tool", (await chat.seen()).requests[2]).at(-1), /^Wardkey:.*already.*re_1/s);
  assert.equal(chat.ran.length, 1);
  assert.deepEqual(await chat.states(), ["returned"]);
});

each(clients, "a write that the user asks for again runs again", async (client) => {
  const replies = [refundOf(15), done, refundOf(15), { text: "Done again." }];
  const chat = await gateway.converse(client, { replies });

  assert.equal((await chat.say("Refund A-1.")).text, "Done.");
  assert.equal((await chat.say("Refund A-1.")).text, "Done again.");
  assert.deepEqual(chat.ran, Array(2).fill({ order: "A-1", amount: 15 }));
  const [first, second] = await chat.actions();
  assert.deepEqual([first.state, second.state], ["returned", "returned"]);
  assert.equal(first.session, second.session);
  assert.notEqual(first.run, second.run);
});

/**
 * Has a reviewer decide a call while the client waits for it. A `delay` makes the wait outlast the
 * time after which the gateway sends a comment to keep a stream open.
 */
async function review(client, decision, delay) {
  const chat = await gateway.converse(client, { replies: [refundOf(80), done] });
  const turn = chat.say("Refund A-1.");
  const { id } = await chat.held(turn);
  if (delay) await sleep(delay);
  assert.deepEqual(chat.ran, []);
  await gateway.decide(id, decision, "as the desk saw fit");
  const { text, received } = await turn;
  const { requests } = await chat.seen();
  return { text, received, requests, ran: chat.ran, states: await chat.states() };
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
  const { text, received, requests, ran, states } = await review(client, "reject");
  assert.equal(text, "Done.");
  assert.match(textBy("tool", requests[1])[0], /^Wardkey:.*rejected/);
  assert.doesNotMatch(JSON.stringify(requests), /as the desk saw fit/);
  assert.match(received, /"review_reason":"as the desk saw fit"/);
  assert.doesNotMatch(received, A_CALL);
  assert.deepEqual([ran, states], [[], ["rejected"]]);
});

each(clients, "a provider's error passes with its status and message", async (client) => {
  const chat = await gateway.converse(client, { replies: [{ error: "The prompt is too odd." }] });
  const { error } = await chat.attempt("Hello.");
  assert.equal(error.status ?? error.statusCode, 400);
  assert.match(error.message, /The prompt is too odd/);
});
