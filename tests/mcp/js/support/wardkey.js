import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

export const HOME = join(import.meta.dirname, "../..");
export const MODULES = realpathSync(join(HOME, "../../node_modules"));
export const BINARY = resolve(process.env.WARDKEY_BIN ?? join(HOME, "../../target/debug/wardkey"));

/** What this test file has started. It is ended in reverse, so that nothing loses its folder. */
const endings = [];
async function endAll() {
  while (endings.length) await endings.pop()();
}
after(endAll);
// The runner sends this to a file that runs out of time.
process.once("SIGTERM", () => endAll().finally(() => process.exit(1)));

export function scratch() {
  const directory = realpathSync(mkdtempSync(join(tmpdir(), "wardkey-mcp-")));
  endings.push(() => rmSync(directory, { recursive: true }));
  return directory;
}

export function start(command, args, options) {
  const child = spawn(command, args, options);
  endings.push(() => child.kill("SIGKILL") && once(child, "exit"));
  return child;
}

/** Serves `handler` on loopback, and gives its address. */
export async function listen(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  endings.push(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** Polls until `look` gives something, and gives that. */
export async function eventually(what, look) {
  for (const deadline = Date.now() + 20_000; Date.now() < deadline; await sleep(25)) {
    const found = await look();
    if (found) return found;
  }
  throw new Error(`Gave up waiting for ${what}.`);
}

/** Starts the real server on `template` with each `$NAME` filled in, and waits for its upstreams. */
export async function serve(template, values, env) {
  const cwd = scratch();
  const config = readFileSync(template, "utf8").replace(/\$([A-Z_]+)/g, (_, name) => values[name]);
  writeFileSync(join(cwd, "wardkey.toml"), config);
  const child = start(BINARY, ["serve", "--listen", "127.0.0.1:0"], {
    cwd,
    env: { ...process.env, ...env },
    stdio: ["ignore", "ignore", "pipe"],
  });
  let log = "";
  child.stderr.on("data", (chunk) => {
    log += chunk;
  });
  const url = await eventually("the server's address", () => {
    if (child.exitCode !== null) throw new Error(`The server did not start: ${log}`);
    return log.match(/listening on (http:\/\/127\.0\.0\.1:\d+)\D/i)?.[1];
  });

  const key = readFileSync(join(cwd, "wardkey-data/admin.key"), "utf8").trim();
  async function admin(path, body) {
    const answer = await fetch(url + path, {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${key}`, "content-type": "application/json" },
      body: JSON.stringify(body),
    });
    if (!answer.ok) throw new Error(await answer.text());
    return answer;
  }
  const api = async (path, body) => (await admin(path, body)).json();

  await eventually("the MCP servers", async () => {
    const { servers } = await api("/v1/tools");
    const failed = servers.find(({ cause }) => cause);
    if (failed) throw new Error(`The server ${failed.name} is down: ${failed.cause}\n${log}`);
    return servers.every(({ tools }) => tools.length);
  });

  return {
    url,
    api,
    newKey: async (name) => (await api("/v1/keys", { name, role: "agent" })).key,
    /** The log and the whole ledger with its payloads. */
    records: async () => log + (await (await admin("/v1/export?payloads=true")).text()),
  };
}
