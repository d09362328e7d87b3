import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { BINARY } from "../../tests/support/launcher.js";

const here = import.meta.dirname;

test("the example pays once, across a restart, and leaves a bundle that verifies", (t) => {
  const scratch = mkdtempSync(join(tmpdir(), "refund-mastra-test-"));
  t.after(() => rmSync(scratch, { recursive: true }));
  const env = { ...process.env, OPENAI_API_KEY: "", TMPDIR: scratch, WARDKEY_BIN: BINARY };
  const options = { env, encoding: "utf8", timeout: 120_000 };
  assert.match(execFileSync(process.execPath, [join(here, "main.ts")], options), /scripted/);

  const folder = readdirSync(scratch).find((name) => name.startsWith("refund-mastra-"));
  const file = (name) => join(scratch, folder, name);
  const payments = readFileSync(file("payments.jsonl"), "utf8").trim().split("\n").map(JSON.parse);
  const verify = ["verify", file("refund.zip"), "--key", file("key.pem"), "--json"];
  const { valid, state, action } = JSON.parse(execFileSync(BINARY, verify, options));
  assert.deepEqual([valid, state], [true, "returned"]);
  assert.deepEqual(payments, [{ reference: `re_${action}`, order: "A-1001", amount: 80 }]);
});
