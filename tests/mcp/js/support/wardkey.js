import { realpathSync } from "node:fs";
import { join } from "node:path";
import { eventually, REPOSITORY, readConfig, startServer } from "../../../support/launcher.js";

export const HOME = join(import.meta.dirname, "../..");
export const MODULES = realpathSync(join(REPOSITORY, "node_modules"));

/** Starts the real server on `template` with each `$NAME` filled in, and waits for its MCP servers. */
export async function serve(template, values, env) {
  const server = await startServer({ config: readConfig(template, values), env });
  await eventually("the MCP servers", async () => {
    const { servers } = await server.api("/v1/tools");
    const down = servers.find(({ cause }) => cause);
    if (down) throw new Error(`The server ${down.name} is down: ${down.cause}\n${server.log()}`);
    return servers.every(({ tools }) => tools.length);
  });
  return server;
}
