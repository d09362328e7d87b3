import assert from "node:assert/strict";
import test from "node:test";
import { clients as allClients } from "./clients.js";

/**
 * Gives a `test` that runs for each client, by each door, as each agent. An agent's name is also the
 * prefix of its servers. Every connection must be in the revision that its client stands for.
 */
export function matrix(gateway, { clients = allClients, agents = ["piped", "remote"] } = {}) {
  return (title, body) => {
    for (const { name, revision, connect } of clients) {
      for (const door of ["/mcp", "bridge"]) {
        for (const agent of agents) {
          test(`${title} (${name}, ${door}, ${agent})`, async (t) => {
            const session = await gateway.admit(agent, door);
            const client = await connect(session.way);
            t.after(() => client.close());
            assert.equal(client.revision, revision);
            await body({ client, session, agent });
          });
        }
      }
    }
  };
}

export const textOf = ({ content }) => content.map(({ text }) => text).join("\n");
