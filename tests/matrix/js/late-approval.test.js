import assert from "node:assert/strict";
import { clients } from "./clients/index.js";
import { refundOf, textBy } from "./support/conversation.js";
import { startGateway } from "./support/gateway.js";
import { each } from "./support/matrix.js";

const gateway = await startGateway({ holdSeconds: 1 });
const RUN_APPROVED = "run_approved_call";
const WAITS = "It waits for a review.";
const done = { text: "Done." };
const visible = (text) => text.replaceAll(/\p{Default_Ignorable_Code_Point}/gu, "");

/** A conversation whose call was held past the wait, and has since been approved. */
async function approvedLate(client) {
  const chat = await gateway.converse(client, { replies: [refundOf(80), { text: WAITS }] });
  const { text, received } = await chat.say("Refund A-1.");
  const [action] = await chat.actions();
  assert.deepEqual([visible(text), action.state, chat.ran], [WAITS, "pending", []]);
  assert(received.includes(action.review_url), "the host gets the review link");

  const { requests } = await chat.seen();
  assert.match(textBy("tool", requests[1])[0], /^Wardkey:.*pending/);
  assert(!JSON.stringify(requests).includes(action.review_url), "the model gets no link");
  assert(!requests.some(({ tools }) => tools.includes(RUN_APPROVED)));

  await gateway.decide(action.id, "approve");
  return { chat, action };
}

each(
  clients,
  "a call that is approved late runs once, when its action is named",
  async (client) => {
    const { chat, action } = await approvedLate(client);
    const named = { calls: [{ name: RUN_APPROVED, arguments: { action: action.id } }] };
    await chat.willReply(named, done, { text: "Bye." });

    assert.equal((await chat.say("It is approved now.")).text, "Done.");
    assert.equal((await chat.say("Thanks.")).text, "Bye.");

    const [offering, told, last] = (await chat.seen()).requests.slice(2);
    assert.deepEqual(offering.tools, ["refund", RUN_APPROVED]);
    assert(JSON.stringify(offering.body.tools).includes(`"enum":["${action.id}"]`));
    assert.equal(textBy("assistant", offering).at(-1), WAITS);
    assert.equal(textBy("tool", told).at(-1), '{"refund":"re_1"}');
    assert.deepEqual(last.tools, ["refund"]);
    assert.deepEqual(chat.ran, [{ order: "A-1", amount: 80 }]);
    assert.deepEqual(await chat.states(), ["returned"]);
  },
);

each(clients, "it also runs once when the model writes it again", async (client) => {
  const { chat } = await approvedLate(client);
  await chat.willReply(refundOf(80), refundOf(80), done);

  assert.equal((await chat.say("It is approved now.")).text, "Done.");
  assert.deepEqual(chat.ran, [{ order: "A-1", amount: 80 }]);
  assert.deepEqual(await chat.states(), ["returned"]);
});

each(clients, "it is cancelled if the user has called it off", async (client) => {
  const { chat } = await approvedLate(client);
  await chat.willReply({ text: "I will leave it." });

  assert.equal(visible((await chat.say("Never mind.")).text), "I will leave it.");
  assert.deepEqual([chat.ran, await chat.states()], [[], ["cancelled"]]);
});
