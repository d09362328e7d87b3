import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import {
  newFolder,
  readConfig,
  runWardkey,
  startServer,
  startWardkey,
} from "../../support/launcher.js";

const CONFIG = join(import.meta.dirname, "../wardkey.toml");
const INVITATION = /(http:\S+\/join#\S+)\n/;

/** Starts `wardkey demo --serve`. */
export async function demo() {
  const folder = newFolder();
  const { waitForOutput } = startWardkey(folder, ["demo", "--serve"], { env: { TMPDIR: folder } });
  const firstLink = await waitForOutput("the invitation", "stdout", INVITATION);
  return { origin: new URL(firstLink).origin, firstLink, waitForOutput };
}

/** What a command printed. The command must have succeeded. */
function outputOf({ status, stdout, stderr }) {
  assert.equal(status, 0, stderr);
  return stdout.trim();
}

/** Starts the real server in a new folder, on the tests' policy or else on that of `wardkey init`. */
export async function serve({ starter = false } = {}) {
  const folder = newFolder();
  if (starter) outputOf(await runWardkey(folder, ["init"]));
  const server = await startServer({ folder, config: starter ? undefined : readConfig(CONFIG) });
  const firstLink = await server.waitForOutput("the first invitation", "stdout", INVITATION);
  const agentKey = await server.newKey("support", "agent");
  const agent = (path, body) => server.api(path, body, agentKey);
  const cli = async (...args) => outputOf(await server.run(...args));

  return {
    ...server,
    origin: server.url.replace("127.0.0.1", "localhost"),
    firstLink,
    cli,
    invite: async (name, role = "reviewer") =>
      (await cli("invite", name, "--role", role)).match(/http:\S+/)[0],
    /** Proposes a call as the agent `support`. Each `claim()` is a new attempt to run it. */
    async propose(tool, args, more) {
      const call = { session: randomUUID(), tool, arguments: args, ...more };
      const action = await agent("/v1/actions", call);
      const path = `/v1/actions/${action.id}`;
      return {
        ...action,
        now: () => server.api(path),
        claim: (more) => agent(`${path}/claim`, { claim: randomUUID(), arguments: args, ...more }),
        report: (result) => agent(`${path}/result`, result),
      };
    },
  };
}
