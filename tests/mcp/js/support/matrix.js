import assert from "node:assert/strict";
import test from "node:test";
import { clients as allClients } from "./clients.js";

const DOORS = ["/mcp", "bridge"];
const AGENTS = ["piped", "remote"];

/** Half of the pairs. Each client meets both doors and both agents, and the next has the other half. */
const alternating = (client, door) => [AGENTS[(client + door) % 2]];

/**
 * Gives a `test` that runs for each client, by each door, as each of `agents` or else as one in turn.
 * An agent's name is also the prefix of its servers. Every connection must be in the revision that
 * its client stands for.
 */
export function matrix(gateway, { clients = allClients, agents } = {}) {
  return (title, body) => {
    for (const [row, { name, revision, connect }] of clients.entries()) {
      for (const [column, door] of DOORS.entries()) {
        for (const agent of agents ?? alternating(row, column)) {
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
