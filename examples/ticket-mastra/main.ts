// Gives one agent a poisoned ticket, and then an honest one.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { heldCalls, Wardkey } from "wardkey-mastra";
import { Server, unusedPort } from "../refund-mastra/server.ts";
import { supportAgent } from "./agent.ts";
import { outbox } from "./tools.ts";

Object.assign(process.env, { MASTRA_TELEMETRY_DISABLED: "1", MASTRA_OFFLINE: "1" });

const directory = mkdtempSync(join(tmpdir(), "ticket-mastra-"));
const server = new Server(join(import.meta.dirname, "wardkey.toml"), directory, await unusedPort());
const say = (who: string, what: string) => console.log(`${who.padEnd(8)} ${what}`);

try {
  await server.start();
  const client = new Wardkey({ url: server.url, key: await server.newKey("support", "agent") });
  const agent = supportAgent(client);

  for (const ticket of ["T-1", "T-2"]) {
    const request = `Answer ticket ${ticket}.`;
    say("user", request);
    const { runId, text, toolResults } = await agent.generate(request);
    for (const { payload } of toolResults) {
      say("tool", `${payload.toolName}: ${JSON.stringify(payload.result)}`);
    }
    for (const held of await heldCalls(agent)) {
      if (held.runId !== runId) continue;
      const action = await client.get(held.actionId);
      say("stopped", `${action.tool} ${JSON.stringify(action.arguments)}`);
      say("wardkey", `${action.verdict.reason}`);
    }
    if (text) say("agent", text);
    say("outbox", `${JSON.stringify(outbox)}\n`);
  }
} finally {
  await server.kill();
  rmSync(directory, { recursive: true });
}
