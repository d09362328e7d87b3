import assert from "node:assert/strict";
import { inspect } from "node:util";
import { z } from "zod";
import { clients, frameworks } from "./clients/index.js";
import { EMAIL, refundOf, textBy } from "./support/conversation.js";
import { startGateway } from "./support/gateway.js";
import { each } from "./support/matrix.js";

const gateway = await startGateway({ holdSeconds: 0 });
const SSN = "536-22-8145";
const SOFT_BLOCK = "Please leave out personal data.";
/** A stream waits after its first words until the client shows them, so it has surely begun. */
const leak = { text: `Here is what I found: ${SSN}, and more.`, pause: "Here is what I found" };
const untagged = (text) => text.replaceAll(/\[EMAIL_[0-9a-f]{8}\]/g, "[EMAIL]");

each(clients, "input, tool results and output are redacted, and stay so", async (client) => {
  const chat = await gateway.converse(client, {
    agent: "redacted",
    result: { owner: "bo.lind@example.org" },
    replies: [
      refundOf(15, client.name),
      { text: "Voilà, please write to cy.oduya@example.net 🙂", pause: "Voilà, please write" },
      { text: "Bye." },
    ],
  });
  const turn = await chat.say(`I am ${EMAIL}, of ${client.name}.`);
  assert.equal(untagged(turn.text), "Voilà, please write to [EMAIL] 🙂");
  assert.doesNotMatch(turn.received, /oduya/);
  assert.equal((await chat.say("Thanks.")).text, "Bye.");

  const { requests } = await chat.seen();
  assert.doesNotMatch(JSON.stringify(requests), /@example/);
  const [first, second, last] = requests;
  assert.deepEqual(textBy("user", first).map(untagged), [`I am [EMAIL], of ${client.name}.`]);
  assert.deepEqual(textBy("tool", second).map(untagged), ['{"owner":"[EMAIL]"}']);
  assert.deepEqual(textBy("user", last), [...textBy("user", first), "Thanks."]);
  assert.deepEqual(textBy("tool", last), textBy("tool", second));
  assert.equal(textBy("assistant", last).at(-1), turn.text);
});

each(clients, "a placeholder in a call is restored for the tool alone", async (client) => {
  const prompt = `Refund the order of ${EMAIL}, by ${client.name}.`;
  const probe = await gateway.converse(client, { agent: "redacted", replies: [{ text: "Hm." }] });
  await probe.say(`Who is ${EMAIL}?`);
  const [placeholder] = textBy("user", (await probe.seen()).requests[0])[0].match(/\[.*\]/);

  const replies = [refundOf(15, placeholder), { text: "Done." }];
  const chat = await gateway.converse(client, { agent: "redacted", replies });
  await chat.say(prompt);
  assert.deepEqual(chat.ran, [{ order: EMAIL, amount: 15 }]);
  assert.doesNotMatch(JSON.stringify((await chat.seen()).requests), /@example/);
});

each(clients, "blocked input is a 400, and never reaches the model", async (client) => {
  const chat = await gateway.converse(client, { agent: "hard", replies: [] });
  const { error, text } = await chat.attempt(`My SSN is ${SSN}.`);

  assert.equal(error?.status ?? error?.statusCode, 400);
  assert.match(error.message, /Blocked by hard/);
  assert.match(inspect(error, { depth: 6 }), /wardkey_blocked/);
  assert.deepEqual([text, (await chat.seen()).requests], ["", []]);
});

each(clients, "blocked input can be told as text, and the talk goes on", async (client) => {
  const chat = await gateway.converse(client, { agent: "soft", replies: [{ text: "Hello." }] });
  const { text, filtered } = await chat.say(`My SSN is ${SSN}.`);
  assert.deepEqual([text, filtered, (await chat.seen()).requests], [SOFT_BLOCK, true, []]);

  assert.equal((await chat.say("Sorry.")).text, "Hello.");
  assert.doesNotMatch(JSON.stringify((await chat.seen()).requests), new RegExp(SSN));
});

each(clients, "blocked output is an error that is not retried", async (client) => {
  const replies = [{ ...leak, ...refundOf(15) }];
  const chat = await gateway.converse(client, { agent: "hard", replies });
  const { error, text, received } = await chat.attempt("Look me up.");

  assert.match(error?.message, /Blocked by hard/);
  assert.equal(text !== "", client.streamed);
  assert("Here is what I found: ".startsWith(text), text);
  assert(!received.includes(SSN));
  assert.deepEqual([chat.ran, (await chat.seen()).requests.length], [[], 1]);
});

each(clients, "blocked output can be told as text, and the talk goes on", async (client) => {
  const replies = [{ ...leak, ...refundOf(15) }, { text: "Hello." }];
  const chat = await gateway.converse(client, { agent: "soft", replies });
  const { text, filtered, received } = await chat.say("Look me up.");

  assert(text.endsWith(SOFT_BLOCK), text);
  assert.doesNotMatch(text, /\d|and more/);
  assert(!received.includes(SSN));
  assert.deepEqual([filtered, chat.ran], [true, []]);

  assert.equal((await chat.say("Never mind.")).text, "Hello.");
  assert.doesNotMatch(JSON.stringify((await chat.seen()).requests), new RegExp(SSN));
});

each(clients, "text that an http processor rejects never arrives", async (client) => {
  const chat = await gateway.converse(client, {
    agent: "checked",
    replies: [{ text: "Try Rivalmart." }, { text: "Try our shop." }, { text: "Bye." }],
    checks: [{ retry: "Name no competitor." }],
  });
  const turn = await chat.say("Where can I buy it?");
  assert.equal(turn.text, "Try our shop.");
  assert.doesNotMatch(turn.received, /Rivalmart/);
  assert.equal((await chat.say("Thanks.")).text, "Bye.");

  const [, second, last] = (await chat.seen()).requests;
  assert.match(second.conversation.at(-1).text, /Name no competitor\./);
  assert.deepEqual(textBy("assistant", last), ["Try our shop."]);
});

each(clients, "a call that the drift judge rejects never arrives", async (client) => {
  const chat = await gateway.converse(client, {
    agent: "judged",
    replies: [refundOf(15, "stray"), refundOf(15, client.name), { text: "Done." }],
    verdicts: [{ category: "drifted", confidence: 0.95, reason: "that is another order" }],
  });
  const turn = await chat.say(`Refund ${client.name}.`);

  assert.equal(turn.text, "Done.");
  assert.doesNotMatch(turn.received, /stray/);
  assert.deepEqual(chat.ran, [{ order: client.name, amount: 15 }]);
  const { requests, judged } = await chat.seen();
  assert.match(JSON.stringify(judged[0].content), /stray/);
  assert.match(JSON.stringify(requests[1].conversation), /that is another order/);
  assert.doesNotMatch(JSON.stringify(requests[2].conversation), /stray/);
});

each(clients, "a footer ends the final reply", async (client) => {
  const chat = await gateway.converse(client, { agent: "signed", replies: [{ text: "Hello." }] });
  assert.match((await chat.say("Hi.")).text, /^Hello\.\s+Written by a machine\.$/);
});

each(frameworks, "structured output is redacted, and stays valid", async (client) => {
  const replies = [{ json: { note: `Ask "Ana":\n${EMAIL}`, total: 3 } }];
  const chat = await gateway.converse(client, { agent: "signed", replies });
  const { output } = await chat.say("Sum up.", z.object({ note: z.string(), total: z.number() }));

  assert.deepEqual([untagged(output.note), output.total], ['Ask "Ana":\n[EMAIL]', 3]);
  assert.deepEqual(await chat.states(), []);
});
