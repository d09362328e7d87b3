import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { newFolder } from "../../support/launcher.js";
import { startGateway } from "./support/gateway.js";
import { matrix, textOf } from "./support/matrix.js";

const gateway = await startGateway({ holdSeconds: 0 });
const each = matrix(gateway, { agents: ["piped"] });

each("a held write is pending, and runs once when approved", async ({ client, session }) => {
  const { edit, marks } = gateway.tally();

  const held = await client.call("files_edit_file", edit);
  const action = await session.action("pending");
  assert.equal(held.isError, true);
  assert.match(textOf(held), /pending/);
  assert(textOf(held).includes(action.review_url), textOf(held));

  await gateway.approve(action);
  assert.equal(marks(), 0);
  const first = await client.call("files_edit_file", edit);
  const second = await client.call("files_edit_file", edit);

  assert.match(first.structuredContent.content, /\+\+end/);
  assert.deepEqual(second.structuredContent, first.structuredContent);
  assert.equal(marks(), 1);
  assert.deepEqual(await session.states(), ["returned"]);
});

each("a write that comes back after another is held, and then runs", async (cell) => {
  const { client, session } = cell;
  const { path } = gateway.tally();
  const write = (content) => client.call("files_write_file", { path, content });
  await write("A");
  await write("B");

  const held = await write("A");
  const [first, , repeat] = await session.actions();
  assert.equal(held.isError, true);
  assert.match(textOf(held), /^Wardkey:/);
  assert.deepEqual([repeat.verdict.cause, repeat.earlier.id], ["repeat", first.id]);
  assert.equal(readFileSync(path, "utf8"), "B");

  await gateway.approve(repeat);
  assert(!(await write("A")).isError);
  assert.equal(readFileSync(path, "utf8"), "A");
  assert.deepEqual(await session.states(), ["returned", "returned", "returned"]);
});

each("a denied write gives the rule's reason, and does not run", async ({ client, session }) => {
  const { path } = gateway.tally();
  const result = await client.call("files_move_file", { source: path, destination: `${path}.old` });

  assert.equal(result.isError, true);
  assert.match(textOf(result), /Files stay where they are/);
  assert(existsSync(path));
  assert.deepEqual(await session.states(), ["denied"]);
});

each("a confined server reaches its folder and no other", async ({ client }) => {
  const inside = gateway.tally().path;
  await client.call("files_write_file", { path: inside, content: "Inside." });
  const read = await client.call("files_read_text_file", { path: inside });
  assert.equal(read.structuredContent.content, "Inside.");
  assert.equal(readFileSync(inside, "utf8"), "Inside.");

  // The server's own refusal would be "Access denied". It cannot see the folder at all.
  const outside = join(newFolder(), "private.txt");
  writeFileSync(outside, "Outside.");
  const unseen = /ENOENT|does not exist/;
  assert.match(textOf(await client.call("files_read_text_file", { path: outside })), unseen);
  assert.match(
    textOf(await client.call("files_write_file", { path: outside, content: "" })),
    unseen,
  );
  assert.equal(readFileSync(outside, "utf8"), "Outside.");
});
