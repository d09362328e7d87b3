import { randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { BINARY, eventually, HOME, MODULES, scratch, serve, start } from "./wardkey.js";

export const SECRET = `secret-${randomUUID()}`;
const SERVERS = join(HOME, "servers");

async function addressOf(script, env) {
  const child = start(process.execPath, [join(SERVERS, script)], {
    env,
    stdio: ["pipe", "pipe", "inherit"],
  });
  for await (const line of createInterface(child.stdout)) return line;
  throw new Error(`${script} ended before it gave its address.`);
}

/** Starts the real server in front of all the MCP servers, for one test file. */
export async function startGateway({ holdSeconds }) {
  const folder = scratch();
  const [EVERYTHING, SHOP] = await Promise.all([
    addressOf("everything-http.js", { API_TOKEN: SECRET }),
    addressOf("shop.js", {}),
  ]);
  const values = { EVERYTHING, SHOP, SERVERS, MODULES, NODE: process.execPath, FOLDER: folder };
  const { url, api, newKey, records } = await serve(
    join(HOME, "wardkey.toml"),
    { ...values, HOLD_SECONDS: holdSeconds },
    { INTEROP_SECRET: SECRET },
  );

  return {
    folder,
    records,
    approve: ({ id, digest }) => api(`/v1/actions/${id}/review`, { decision: "approve", digest }),

    /** A new key of that agent, which has a session of its own, and how to reach it by `door`. */
    async admit(agent, door) {
      const key = await newKey(agent);
      const list = async () => (await api(`/v1/actions?agent=${agent}&limit=20`)).actions;
      const earlier = new Set((await list()).map(({ id }) => id));
      /** The agent's actions from now on with their calls, oldest first. */
      async function actions() {
        const own = (await list()).filter(({ id }) => !earlier.has(id)).reverse();
        return Promise.all(own.map(({ id }) => api(`/v1/actions/${id}`)));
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
