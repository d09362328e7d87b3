// The clients against the scripted provider alone, so that a failure elsewhere is the gateway's.
import assert from "node:assert/strict";
import { z } from "zod";
import { PROVIDER_KEY } from "../../support/provider/server.js";
import { clients, frameworks } from "./clients/index.js";
import { converse, refundOf, textBy } from "./support/conversation.js";
import { each, provider } from "./support/matrix.js";

const direct = { provider, url: provider.url, key: PROVIDER_KEY };

each(clients, "the provider serves a tool loop and a second turn", async (client) => {
  const calls = [...refundOf(1).calls, ...refundOf(2).calls];
  const replies = [
    { text: "Voilà 🙂 ", pause: "Voilà", calls },
    { text: "Done." },
    { text: "Bye." },
  ];
  const chat = await converse(client, direct, { replies });

  const turn = await chat.say("Refund me.");
  assert.equal(turn.text, "Voilà 🙂 Done.");
  if (client.counts) assert.equal(turn.tokens, 300);
  assert.match(turn.received, /refund/);
  assert.deepEqual(chat.ran, [calls[0].arguments, calls[1].arguments]);
  assert.equal((await chat.say("Thanks.")).text, "Bye.");

  const last = (await chat.seen()).requests[2];
  assert.equal("messages" in last.body, client.protocol !== "responses");
  assert.equal(Boolean(last.body.stream), client.streamed);
  assert.deepEqual(textBy("user", last), ["Refund me.", "Thanks."]);
  assert.equal(textBy("tool", last).length, 2);
  assert.equal(textBy("assistant", last).at(-1), "Done.");

  // The gateway's tests of history mean something only while clients send these.
  const refers = client.library === "mastra" && client.protocol === "responses";
  assert.equal(
    JSON.stringify(last.body).includes("item_reference"),
    refers && client.store !== false,
  );
  assert.equal("previous_response_id" in last.body, Boolean(client.chained));
});

each(clients, "the provider takes back reasoning that led straight to a call", async (client) => {
  const chat = await converse(client, direct, { replies: [refundOf(1), { text: "Done." }] });
  assert.equal((await chat.say("Refund me.")).text, "Done.");
});

each(frameworks, "the provider serves structured output", async (client) => {
  const chat = await converse(client, direct, { replies: [{ json: { total: 3 } }] });
  const { output } = await chat.say("Add it up.", z.object({ total: z.number() }));
  assert.deepEqual(output, { total: 3 });
});
