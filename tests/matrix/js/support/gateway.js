import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { eventually, readConfig, startServer } from "../../../support/launcher.js";
import { PROVIDER_KEY } from "../../../support/provider/server.js";
import { converse } from "./conversation.js";
import { provider } from "./matrix.js";

/** Starts the real server in front of the scripted provider, for one test file. */
export async function startGateway({ holdSeconds }) {
  const values = { PROVIDER: provider.url, HOLD_SECONDS: holdSeconds };
  const server = await startServer({
    config: readConfig(join(import.meta.dirname, "../../wardkey.toml"), values),
    env: { MATRIX_PROVIDER_KEY: PROVIDER_KEY },
  });
  const keys = {};

  return {
    decide: server.review,

    /** A conversation of the script's `agent`, or else of a new agent with no pipeline. */
    async converse(client, { agent = `agent-${randomUUID()}`, ...script }) {
      keys[agent] ??= server.newKey(agent, "agent");
      const list = () => server.listActions({ agent });
      return {
        ...(await converse(client, { provider, url: server.url, key: await keys[agent] }, script)),
        /** The agent's actions with their calls, oldest first. */
        actions: async () => Promise.all((await list()).map(({ id }) => server.getAction(id))),
        states: async () => (await list()).map(({ state }) => state),
        /** Waits until an action is held, while the given turn is still running. */
        held(turn) {
          const ended = turn.then(({ text }) => {
            throw new Error(`The turn ended with nothing held: ${text}`);
          });
          return eventually("a held action", async () => {
            const actions = await Promise.race([ended, list()]);
            return actions.find(({ state }) => state === "pending");
          });
        },
      };
    },
  };
}
