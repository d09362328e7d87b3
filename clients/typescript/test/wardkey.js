// A real server with the policy of the table that both clients share.
import { randomUUID } from "node:crypto";
import { Wardkey } from "wardkey-client";
import { startServer } from "../../../tests/support/launcher.js";
import table from "../../cases.json" with { type: "json" };

export const { cases } = table;

/** `more` is added to the config. Points WARDKEY_URL and WARDKEY_KEY at the server. */
export async function serve(more = "", env = {}) {
  const server = await startServer({ config: `${table.policy.join("\n")}\n${more}`, env });
  process.env.WARDKEY_URL = server.url;
  process.env.WARDKEY_KEY = await server.newKey("support", "agent");
  return server;
}

export function newSession(options) {
  return new Wardkey(options).session(randomUUID(), { run: "turn" });
}

export function refundOf(amount, fields) {
  return { tool: "refund", arguments: { amount }, ...fields };
}
