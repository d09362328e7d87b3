import assert from "node:assert/strict";
import { clients } from "./clients/index.js";
import { refundOf } from "./support/conversation.js";
import { startGateway } from "./support/gateway.js";
import { each } from "./support/matrix.js";

const gateway = await startGateway({ holdSeconds: 1 });

each(clients, "a call held past the wait runs once, when asked for again", async (client) => {
  const call = refundOf(80);
  const chat = await gateway.converse(client, { replies: [call, call, { text: "Done." }, call] });

  const { text } = await chat.say("Refund A-1.");
  const [action] = await chat.actions();
  assert.equal(action.state, "pending");
  assert(text.includes(action.review_url), `no ${action.review_url} in: ${text}`);
  assert.deepEqual(chat.ran, []);

  await gateway.decide(action.id, "approve");
  assert.equal((await chat.say("It is approved now.")).text, "Done.");
  assert.match((await chat.say("Once more.")).text, /refund/);

  assert.deepEqual(chat.ran, [{ order: "A-1", amount: 80 }]);
  assert.deepEqual(await chat.states(), ["returned"]);
});
