import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { pipeline } from "node:stream";
import test from "node:test";
import { listen, newFolder, startProcess } from "../../../support/launcher.js";
import { MODULES, serve } from "../support/wardkey.js";
import { expectedFailures } from "./expected-failures.js";
import { fixture, toolNames } from "./fixture.js";

const SUITE = join(MODULES, "@modelcontextprotocol/conformance/dist/index.js");

/** The README gives these counts. They also show a run that ended early. */
const PASSES = {
  "2025-11-25": { scenarios: 29, checks: 64 },
  "2026-07-28": { scenarios: 28, checks: 120 },
};

const faultsOf = (checks) =>
  checks
    .filter(({ status }) => status !== "SUCCESS")
    .map(({ status, id, errorMessage }) => `${status} ${id}: ${errorMessage}`);

const wardkey = await serve(join(import.meta.dirname, "wardkey.toml"), {
  FIXTURE: await listen(fixture),
  READS: toolNames.map((name) => `[tools.${name}]\neffect = "read"`).join("\n"),
});

const key = await wardkey.newKey("support", "agent");

/** The suite cannot send a key. This adds one, and leaves every other header as it was written. */
const proxy = await listen((incoming, response) => {
  const headers = [...incoming.rawHeaders, "authorization", `Bearer ${key}`];
  const outgoing = request(`${wardkey.url}/mcp`, { method: incoming.method, headers }, (answer) => {
    response.writeHead(answer.statusCode, answer.rawHeaders).flushHeaders();
    pipeline(answer, response, () => {});
  });
  outgoing.on("error", () => response.destroy());
  response.on("close", () => outgoing.destroy());
  incoming.pipe(outgoing);
});

/** Runs every server scenario that the suite has for a revision, and gives the checks of each. */
async function runSuite(revision) {
  const results = newFolder();
  const flags = ["--url", `${proxy}/mcp`, "--requirements", revision, "--output-dir", results];
  const stdio = ["ignore", "ignore", "inherit"];
  await once(
    startProcess(process.execPath, [SUITE, "server", ...flags], { cwd: results, stdio }),
    "exit",
  );
  return readdirSync(results).map((folder) => ({
    name: folder.match(/^server-(.+)-\d{4}-\d\d-\d\dT/)[1],
    checks: JSON.parse(readFileSync(join(results, folder, "checks.json"), "utf8")).filter(
      ({ status }) => status !== "INFO",
    ),
  }));
}

// The suite's exit code forgives a warning, a skipped check and a scenario that it does not score.
// Here each check of a scenario that applies must be a success.
for (const [revision, passes] of Object.entries(PASSES)) {
  test(`the conformance suite's scenarios for ${revision}`, async (t) => {
    const reasons = expectedFailures[revision];
    const scenarios = await runSuite(revision);
    const applicable = scenarios.filter(({ name }) => !reasons[name]);

    for (const { name, checks } of applicable) {
      await t.test(name, () => assert.deepEqual(faultsOf(checks), []));
    }
    for (const [name, reason] of Object.entries(reasons)) {
      const { checks } = scenarios.find((scenario) => scenario.name === name);
      await t.test(`${name} does not apply. ${reason}`, () => {
        assert.notDeepEqual(faultsOf(checks), [], "It passes now. Take it off the list.");
        assert.deepEqual(faultsOf(checks.filter(({ id }) => id.startsWith("wire-schema"))), []);
      });
    }
    const checks = applicable.flatMap(({ checks }) => checks);
    assert.deepEqual({ scenarios: applicable.length, checks: checks.length }, passes);
  });
}
