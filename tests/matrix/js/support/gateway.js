import { randomUUID } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { startServer } from "../../../../adapters/mastra/test/support/server.js";
import { PROVIDER_KEY } from "../../provider/server.js";
import { converse } from "./conversation.js";
import { provider } from "./matrix.js";

/** Starts the real server in front of the scripted provider, for one test file. */
export async function startGateway({ holdSeconds }) {
  const directory = mkdtempSync(join(tmpdir(), "wardkey-matrix-"));
  const config = join(directory, "wardkey.toml");
  const template = readFileSync(join(import.meta.dirname, "../../wardkey.toml"), "utf8");
  writeFileSync(
    config,
    template.replaceAll("$PROVIDER", provider.url).replaceAll("$HOLD_SECONDS", holdSeconds),
  );
  process.env.MATRIX_PROVIDER_KEY = PROVIDER_KEY;
  const server = await startServer(config);
  after(() => rmSync(directory, { recursive: true }));
  const keys = {};

  return {
    decide: server.decide,

    /** A conversation of the script's `agent`, or else of a new agent with no pipeline. */
    async converse(client, { agent = `agent-${randomUUID()}`, ...script }) {
      keys[agent] ??= server.newKey(agent, "agent");
      const list = async () =>
        (await (await server.admin(`/v1/actions?agent=${agent}`)).json()).actions;
      return {
        ...(await converse(client, { provider, url: server.url, key: await keys[agent] }, script)),
        /** The agent's actions with their calls, oldest first. */
        actions: async () =>
          Promise.all((await list()).reverse().map(({ id }) => server.reviewer.get(id))),
        states: async () => (await list()).reverse().map(({ state }) => state),
        /** Waits until an action is held, while the given turn is still running. */
        async held(turn) {
          const ended = turn.then(({ text }) => {
            throw new Error(`The turn ended with nothing held: ${text}`);
          });
          for (;;) {
            await Promise.race([ended, sleep(50)]);
            const action = (await list()).find(({ state }) => state === "pending");
            if (action) return action;
          }
        },
      };
    },
  };
}
