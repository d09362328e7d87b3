import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { eventually } from "../../support/launcher.js";
import { sdks } from "./support/clients.js";
import { SECRET, startGateway } from "./support/gateway.js";
import { matrix, textOf } from "./support/matrix.js";

const gateway = await startGateway({ holdSeconds: 0 });
const each = matrix(gateway);
const eachPair = matrix(gateway, { agents: ["piped", "remote"] });
const eachSdk = matrix(gateway, { clients: sdks });

const DOCUMENT = "demo://resource/static/document/features.md";
const TEMPLATE = "demo://resource/dynamic/text/{resourceId}";

/** Subscribes, and has the server announce a change until the client's stream has carried one. */
async function firstUpdate(client, uri, announce) {
  const heard = [];
  await client.subscribe(uri, (update) => heard.push(update.uri));
  return eventually("an update", async () => {
    await announce();
    return heard[0];
  });
}

/** Cancels a call once it has reported progress that often, and gives those reports. */
async function cancelMidway(client, call, reports) {
  const [stop, heard] = [new AbortController(), []];
  function onprogress({ progress, total }) {
    if (heard.push(`${progress}/${total}`) === reports) stop.abort(new Error("Enough."));
  }
  await assert.rejects(client.call(...call, { signal: stop.signal, onprogress }), /Enough/);
  return heard.slice(0, reports);
}

each("only granted tools are listed", async ({ client, agent }) => {
  const files = ["edit_file", "move_file", "read_text_file", "write_file"];
  const shop = ["abandoned", "charge", "deliver", "mail", "restock", "stock"];
  const everything = [
    "echo",
    "get-env",
    "get-structured-content",
    "toggle-subscriber-updates",
    "trigger-long-running-operation",
  ];
  assert.deepEqual((await client.tools()).sort(), [
    ...(agent === "piped" ? files.map((name) => `files_${name}`) : []),
    ...shop.map((name) => `${agent}-shop_${name}`),
    ...everything.map((name) => `${agent}_${name}`),
  ]);
});

eachSdk("a tool that was not granted is unknown", async ({ client, session, agent }) => {
  await assert.rejects(client.call(`${agent}_get-sum`, { a: 1, b: 2 }), { code: -32602 });
  assert.deepEqual(await session.actions(), []);
});

each("a call returns, and names its action", async ({ client, session, agent }) => {
  const result = await client.call(`${agent}_echo`, { message: "héllo" });

  assert.equal(textOf(result), "Echo: héllo");
  const [{ id, tool }] = await session.actions();
  assert.equal(tool, `${agent}_echo`);
  assert.deepEqual(result._meta["wardkey/action"], { id, state: "returned" });
});

each("structured output is passed on", async ({ client, agent }) => {
  // A client checks the result against the schema that it has listed.
  await client.tools();
  const result = await client.call(`${agent}_get-structured-content`, { location: "New York" });
  assert.deepEqual(result.structuredContent, {
    temperature: 33,
    conditions: "Cloudy",
    humidity: 82,
  });
});

each("a secret that a server repeats is removed", async ({ client, agent }) => {
  const text = textOf(await client.call(`${agent}_get-env`, {}));

  assert.equal(JSON.parse(text).API_TOKEN, "[secret removed]");
  assert.equal(JSON.parse(text).INTEROP_SECRET, undefined);
  const records = await gateway.records();
  assert(records.includes("[secret removed]"));
  assert(!(text + records).includes(SECRET));
});

each("resources and templates are listed, and read as actions", async (cell) => {
  const { client, session, agent } = cell;
  assert((await client.resources()).some(({ uri }) => uri === DOCUMENT));
  assert((await client.templates()).some(({ uriTemplate }) => uriTemplate === TEMPLATE));

  const read = async (uri) => (await client.read(uri)).contents[0].text;
  assert.match(await read(DOCUMENT), /^# Everything Server/);
  assert.match(await read("demo://resource/dynamic/text/7"), /^Resource 7:/);
  assert.equal(await read("shop://shelf"), "Three teapots.");
  assert.deepEqual(
    (await session.actions()).map(({ tool }) => tool),
    [`${agent}_resources:read`, `${agent}_resources:read`, `${agent}-shop_resources:read`],
  );
});

each("a subscriber hears of a change", async ({ client, agent }) => {
  // Switching the updates on sends one at once.
  const toggle = () => client.call(`${agent}_toggle-subscriber-updates`, {});
  assert.equal(await firstUpdate(client, DOCUMENT, () => toggle().then(toggle)), DOCUMENT);
});

each("prompts are listed with a prefix, and got as actions", async ({ client, session, agent }) => {
  assert((await client.prompts()).some(({ name }) => name === `${agent}_args-prompt`));

  const { messages } = await client.prompt(`${agent}_args-prompt`, { city: "Oslo" });
  assert.match(messages[0].content.text, /Oslo/);
  assert.equal((await session.action("returned")).tool, `${agent}_prompts:get`);
});

// Mastra's client has no completions.
eachSdk("arguments of prompts and templates are completed", async ({ client, session, agent }) => {
  const complete = (ref, name, value) => client.complete({ ref, argument: { name, value } });
  const prompt = { type: "ref/prompt", name: `${agent}_completable-prompt` };

  assert.deepEqual(await complete(prompt, "department", "Eng"), ["Engineering"]);
  assert.deepEqual(await complete({ type: "ref/resource", uri: TEMPLATE }, "resourceId", "3"), [
    "3",
  ]);
  assert.deepEqual(await session.actions(), []);
});

each("a write reports progress, and once cancelled is held as a retry", async (cell) => {
  const { client, session, agent } = cell;
  const call = [`${agent}_trigger-long-running-operation`, { duration: 60, steps: 1200 }];
  assert.deepEqual(await cancelMidway(client, call, 3), ["1/1200", "2/1200", "3/1200"]);
  const first = await session.action("unknown");

  const again = await client.call(...call);
  assert.equal(again.isError, true);
  assert.match(textOf(again), /^Wardkey:/);
  const { verdict, earlier } = await session.action("pending");
  assert.deepEqual([verdict.cause, earlier.id], ["retry", first.id]);
  assert.deepEqual(await session.states(), ["unknown", "pending"]);
});

each("one approval settles a failed write and runs its retry", async (cell) => {
  const { client, session, agent } = cell;
  const charge = [`${agent}-shop_charge`, { order: randomUUID(), failure: "timeout" }];
  assert.match(textOf(await client.call(...charge)), /The charge failed: timeout/);

  const held = await client.call(...charge);
  const [first, retry] = await session.actions();
  assert.equal(held.isError, true);
  assert.match(textOf(held), /^Wardkey:/);
  assert.deepEqual([first.state, retry.state], ["failed", "pending"]);
  assert.deepEqual([retry.verdict.cause, retry.earlier.id], ["retry", first.id]);

  await gateway.approve(retry);
  assert.equal(textOf(await client.call(...charge)), "Charged at attempt 2.");
  assert.deepEqual(await session.states(), ["reconciled", "returned"]);
});

each("a write that failed and changed nothing runs again at once", async (cell) => {
  const { client, session, agent } = cell;
  const charge = [`${agent}-shop_charge`, { order: randomUUID(), failure: "declined" }];
  assert.match(textOf(await client.call(...charge)), /The charge failed: declined/);

  assert.equal(textOf(await client.call(...charge)), "Charged at attempt 2.");
  assert.deepEqual(await session.states(), ["failed", "returned"]);
});

eachPair("a 2026-07-28 server gets its marked argument as a header", async ({ client, agent }) => {
  await client.tools();
  const headers = {
    north: "north",
    Zürich: `=?base64?${Buffer.from("Zürich").toString("base64")}?=`,
  };
  for (const [region, header] of Object.entries(headers)) {
    const { structuredContent } = await client.call(`${agent}-shop_stock`, { region });
    assert.deepEqual(structuredContent, {
      era: "modern",
      region,
      header: agent === "remote" ? header : null,
    });
  }
});

each("a 2026-07-28 server's change reaches a subscriber", async ({ client, agent }) => {
  const restock = () => client.call(`${agent}-shop_restock`, {});
  assert.equal(await firstUpdate(client, "shop://shelf", restock), "shop://shelf");
});

eachPair("a 2026-07-28 server hears of a cancellation", async ({ client, session, agent }) => {
  const order = randomUUID();
  assert.deepEqual(await cancelMidway(client, [`${agent}-shop_deliver`, { order }], 1), ["1/2"]);

  assert.equal((await session.action("unknown")).tool, `${agent}-shop_deliver`);
  await eventually("the server to stop", async () => {
    const { structuredContent } = await client.call(`${agent}-shop_abandoned`, {});
    return structuredContent.orders.includes(order);
  });
});
