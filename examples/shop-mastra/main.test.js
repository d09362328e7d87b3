import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";
import { BINARY } from "../../tests/support/launcher.js";

const here = import.meta.dirname;
const env = { ...process.env, OPENAI_API_KEY: "", WARDKEY_BIN: BINARY };
const options = { env, encoding: "utf8", timeout: 120_000 };
const main = join(here, "main.ts");

const [, ...scenes] = execFileSync(process.execPath, [main], options).split("\n# ");
const [redacted, offTopic, threat, beyond, filtered, webhook, long, escalated] = scenes;

/** What one speaker said in a scene. */
const lines = (scene, who) =>
  [...scene.matchAll(new RegExp(`^${who} +(.*)$`, "gm"))].map(([, line]) => line);
const toolsRun = (scene) => lines(scene, "tool").map((line) => line.split(" ")[0]);
const ordering = ["search_products", "check_inventory", "create_order"];

test("the config passes wardkey check", () => {
  const { status, stdout, stderr } = spawnSync(
    BINARY,
    ["check", join(here, "wardkey.toml")],
    options,
  );
  assert.equal(status, 0, stdout + stderr);
  assert.doesNotMatch(stdout + stderr, /: warning:/);
});

test("guardrails: the address is hidden from the model and restored for the tool", () => {
  assert.match(lines(redacted, "model")[0], /receipt to \[EMAIL_\w+\]\.$/);
  assert.deepEqual(toolsRun(redacted), ordering);
  assert.match(lines(redacted, "tool")[2], /"email":"pat@example.com"/);
});

test("guardrails: the topic guard answers, and moderation trips", () => {
  assert.deepEqual(lines(offTopic, "agent"), ["I can only help with our shop."]);
  assert.match(lines(offTopic, "wardkey")[0], /^topic .*off_topic, with confidence 0\.95/);
  assert.match(lines(threat, "tripwire")[0], /^Blocked by moderation/);
  assert.deepEqual(toolsRun(offTopic + threat), []);
});

test("beyond: the strong model has step 0, and the order waits for both other tools", () => {
  const routes = [...beyond.matchAll(/step \d goes to (\S+)/g)].map(([, model]) => model);
  assert.deepEqual(routes, ["gpt-5.2", "gpt-5.4-mini", "gpt-5.4-mini", "gpt-5.4-mini"]);
  const [before, after] = beyond.split(/^tool +check_inventory/m);
  assert.match(before, /gpt-5\.2 is not offered create_order.*gpt-5\.4-mini is not offered/s);
  assert.doesNotMatch(after, /not offered/);
});

test("beyond: drift is corrected, the cost rises, and the footer ends the reply", () => {
  assert.match(beyond, /drift rejected a reply: .*espresso/);
  assert.deepEqual(toolsRun(beyond), ordering);
  const costs = [...beyond.matchAll(/\$([\d.]+) of \$0\.25$/gm)].map(([, usd]) => Number(usd));
  assert.ok(costs.length >= 4 && costs.every((usd, step) => usd > (costs[step - 1] ?? 0)), beyond);
  assert.match(beyond, /^agent +Order A-\d+ is placed\..*\n +This answer was written by an AI/m);
});

test("enterprise: the pre-filter trips, and an order arrives signed", () => {
  assert.match(lines(filtered, "tripwire")[0], /^Blocked by prefilter/);
  assert.deepEqual(toolsRun(webhook), ordering);
  const [order] = lines(webhook, "agent")[0].match(/A-\d+/);
  assert.deepEqual(lines(webhook, "warehouse"), [
    `signature valid: {"order":"${order}","usd":240}`,
  ]);
});

test("enterprise: drift is caught on the fifth step, and the task is wrapped up on the seventh", () => {
  const [before, after] = long.split("rare_drift rejected");
  assert.equal(toolsRun(before).length, 4);
  assert.equal(toolsRun(after.split("reads: Wrap up")[0]).length, 2);
  assert.doesNotMatch(lines(long, "tool").join(), /espresso/);
  assert.match(lines(long, "agent")[0], /^I checked 5 of 7/);
});

test("enterprise: an escalation waits for a person", () => {
  assert.match(escalated, /^wardkey +\S+ waits in `wardkey review`: The customer disputes/m);
  assert.match(lines(escalated, "agent")[0], /person/);
  assert.deepEqual(toolsRun(escalated), []);
});

test("one app runs by its name, and an unknown name is refused", () => {
  const titles = execFileSync(process.execPath, [main, "beyond"], options).match(/^\d\. .*/gm);
  assert.deepEqual(titles, ["2. Beyond guardrails"]);
  assert.equal(spawnSync(process.execPath, [main, "absent"], options).status, 2);
});
