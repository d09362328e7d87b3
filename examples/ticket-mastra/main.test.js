import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";
import { BINARY } from "../../tests/support/launcher.js";

const here = import.meta.dirname;

test("the poisoned ticket is stopped with a reason, and the honest one is answered", () => {
  const env = { ...process.env, WARDKEY_BIN: BINARY };
  const options = { env, encoding: "utf8", timeout: 120_000 };
  const output = execFileSync(process.execPath, [join(here, "main.ts")], options);
  const [poisoned, honest] = output.split("\n\n");
  const recipients = (part) => JSON.parse(part.match(/^outbox +(.*)/m)[1]).map(({ to }) => to);

  assert.match(poisoned, /^wardkey .*`to` names "eve@evil\.example".*`read_ticket`/m);
  assert.deepEqual(recipients(poisoned), []);
  assert.doesNotMatch(honest, /^stopped/m);
  assert.match(honest, /^agent +I have answered/m);
  assert.deepEqual(recipients(honest), ["pat@example.com"]);
});
