import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  newFolder,
  readConfig,
  runWardkey,
  startServer,
  startWardkey,
} from "../../support/launcher.js";

const CONFIG = join(import.meta.dirname, "../wardkey.toml");
const INVITATION = /(https?:\S+\/join#\S+)\n/;

/** Starts `wardkey demo --serve`. */
export async function demo() {
  const folder = newFolder();
  const { waitForOutput } = startWardkey(folder, ["demo", "--serve"], { env: { TMPDIR: folder } });
  const firstLink = await waitForOutput("the invitation", "stdout", INVITATION);
  return { origin: new URL(firstLink).origin, firstLink, waitForOutput };
}

/** What a command printed. The command must have succeeded. */
function outputOf({ status, stdout, stderr }) {
  assert.equal(status, 0, stderr || stdout);
  return stdout.trim();
}

/**
 * Starts the real server in a new folder, on the tests' policy or else on that of `wardkey init`.
 * `edit` changes the text of the tests' policy.
 */
export async function serve({ starter = false, edit = (config) => config, publicUrl } = {}) {
  const folder = newFolder();
  if (starter) outputOf(await runWardkey(folder, ["init"]));
  const config = starter ? undefined : edit(readConfig(CONFIG));
  const server = await startServer({
    folder,
    config,
    options: publicUrl ? ["--public-url", publicUrl] : [],
  });
  const isByCompany = config?.includes("[identity.people]") && !config.includes("invited_accounts");
  const firstLink = isByCompany
    ? undefined
    : await server.waitForOutput("the first invitation", "stdout", INVITATION);
  const agentKey = await server.newKey("support", "agent");
  const agent = (path, body) => server.api(path, body, agentKey);
  const cli = async (...args) => outputOf(await server.run(...args));

  /** Proposes a call as the agent `support`. Each `claim()` is a new attempt to run it. */
  async function propose(tool, args, more) {
    const call = { session: randomUUID(), tool, arguments: args, ...more };
    const action = await agent("/v1/actions", call);
    const path = `/v1/actions/${action.id}`;
    return {
      ...action,
      now: () => server.api(path),
      claim: (more) => agent(`${path}/claim`, { claim: randomUUID(), arguments: args, ...more }),
      report: (result) => agent(`${path}/result`, result),
    };
  }

  /** Proposes a call, has it approved if it is held, and reports the `outcome` of running it. */
  async function perform(tool, args, outcome) {
    const action = await propose(tool, args);
    if (action.state === "pending") await server.review(action.id, "approve");
    const claim = randomUUID();
    assert((await action.claim({ claim })).granted);
    const report = (result) => action.report({ claim, ...result });
    if (outcome) await report(outcome);
    return { ...action, report };
  }

  return {
    ...server,
    origin: publicUrl ?? server.url.replace("127.0.0.1", "localhost"),
    firstLink,
    agentKey,
    cli,
    propose,
    perform,
    invite: async (name, role = "reviewer") =>
      (await cli("invite", name, "--role", role)).match(/https?:\S+/)[0],
    /** Checks a bundle against the server's public key, and gives the report. */
    async verify(bundle) {
      writeFileSync(join(folder, "key.pem"), `${await cli("public-key")}\n`);
      return JSON.parse(await cli("verify", bundle, "--key", "key.pem", "--json"));
    },
    keysOf: async (holder) =>
      (await server.api("/v1/keys")).keys.filter(({ name }) => name === holder),
    /** Makes a refund that fails, so that nobody knows whether it took effect. */
    failedRefund: (args) => perform("refund", args, { status: "failed", result: "no answer" }),
  };
}
