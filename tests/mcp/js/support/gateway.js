import { randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { BINARY, eventually, newFolder, startProcess } from "../../../support/launcher.js";
import { HOME, MODULES, serve } from "./wardkey.js";

export const SECRET = `secret-${randomUUID()}`;
const SERVERS = join(HOME, "servers");

async function addressOf(script, env) {
  const child = startProcess(process.execPath, [join(SERVERS, script)], {
    env,
    stdio: ["pipe", "pipe", "inherit"],
  });
  for await (const line of createInterface(child.stdout)) return line;
  throw new Error(`${script} ended before it gave its address.`);
}

/** Starts the real server in front of all the MCP servers, for one test file. */
export async function startGateway({ holdSeconds }) {
  const folder = newFolder();
  const [EVERYTHING, SHOP] = await Promise.all([
    addressOf("everything-http.js", { API_TOKEN: SECRET }),
    addressOf("shop.js", {}),
  ]);
  const values = { EVERYTHING, SHOP, SERVERS, MODULES, NODE: process.execPath, FOLDER: folder };
  const server = await serve(
    join(HOME, "wardkey.toml"),
    { ...values, HOLD_SECONDS: holdSeconds },
    { INTEROP_SECRET: SECRET },
  );
  const { url } = server;

  return {
    folder,
    approve: ({ id }) => server.review(id, "approve"),

    /** The log and the whole ledger with its payloads. */
    async records() {
      const ledger = await server.request("/v1/export?payloads=true");
      return server.log() + (await ledger.text());
    },

    /** A new key of that agent, which has a session of its own, and how to reach it by `door`. */
    async admit(agent, door) {
      const key = await server.newKey(agent, "agent");
      const list = () => server.listActions({ agent, limit: 20 });
      const earlier = new Set((await list()).map(({ id }) => id));
      /** The agent's actions from now on with their calls, oldest first. */
      async function actions() {
        const own = (await list()).filter(({ id }) => !earlier.has(id));
        return Promise.all(own.map(({ id }) => server.getAction(id)));
      }
      const ways = {
        "/mcp": {
          url: new URL("/mcp", url),
          requestInit: { headers: { authorization: `Bearer ${key}` } },
        },
        bridge: { command: BINARY, args: ["mcp"], env: { WARDKEY_URL: url, WARDKEY_KEY: key } },
      };
      return {
        way: ways[door],
        actions,
        states: async () => (await actions()).map(({ state }) => state),
        action: (state) =>
          eventually(`an action that is ${state}`, async () =>
            (await actions()).find((action) => action.state === state),
          ),
      };
    },

    /** A new file, and the arguments of an edit that adds a mark to it each time that it runs. */
    tally() {
      const path = join(folder, `${randomUUID()}.txt`);
      writeFileSync(path, "end");
      return {
        path,
        edit: { path, edits: [{ oldText: "end", newText: "+end" }] },
        marks: () => readFileSync(path, "utf8").indexOf("end"),
      };
    },
  };
}
