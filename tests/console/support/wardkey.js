import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { copyFileSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

const HOME = join(import.meta.dirname, "..");
const BINARY = resolve(process.env.WARDKEY_BIN ?? join(HOME, "../../target/debug/wardkey"));
const INVITATION = /(http:\S+\/join#\S+)\n/;
export const PATIENCE_MS = 60_000;

/** What this test file has started. It is ended in reverse, so that nothing loses its folder. */
export const endings = [];
async function endAll() {
  while (endings.length) await endings.pop()();
}
after(endAll);
// The runner sends this to a file that runs out of time.
process.once("SIGTERM", () => endAll().finally(() => process.exit(1)));

/** Polls until `look` gives something, and gives that. */
export async function eventually(what, look) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(25)) {
    const found = await look();
    if (found) return found;
  }
  throw new Error(`Gave up waiting for ${what}.`);
}

function newFolder() {
  const folder = mkdtempSync(join(tmpdir(), "wardkey-console-"));
  endings.push(() => rmSync(folder, { recursive: true }));
  return folder;
}

/** Runs a command that listens, and gives a function that waits for it to print a pattern. */
function start(folder, ...command) {
  const child = spawn(BINARY, [...command, "--listen", "127.0.0.1:0"], {
    cwd: folder,
    env: { ...process.env, TMPDIR: folder },
  });
  endings.push(() => child.kill("SIGKILL") && once(child, "exit"));
  const said = { stdout: "", stderr: "" };
  for (const name of Object.keys(said)) {
    child[name].on("data", (chunk) => {
      said[name] += chunk;
    });
  }
  return (what, name, pattern) =>
    eventually(what, () => {
      if (child.exitCode !== null) throw new Error(`The server did not start: ${said.stderr}`);
      return said[name].match(pattern)?.[1];
    });
}

/** Starts `wardkey demo --serve`. */
export async function demo() {
  const awaitSaid = start(newFolder(), "demo", "--serve");
  const firstLink = await awaitSaid("the invitation", "stdout", INVITATION);
  return { origin: new URL(firstLink).origin, firstLink, awaitSaid };
}

/** Starts the real server in a new folder, on the tests' policy or else on that of `wardkey init`. */
export async function serve({ starter = false } = {}) {
  const folder = newFolder();
  const env = { ...process.env };
  const run = (...args) =>
    new Promise((done) =>
      execFile(BINARY, args, { cwd: folder, env }, (error, stdout, stderr) =>
        done({ status: error ? error.code : 0, stdout, stderr }),
      ),
    );
  async function cli(...args) {
    const { status, stdout, stderr } = await run(...args);
    assert.equal(status, 0, stderr);
    return stdout.trim();
  }

  if (starter) await cli("init");
  else copyFileSync(join(HOME, "wardkey.toml"), join(folder, "wardkey.toml"));
  const awaitSaid = start(folder, "serve");
  const url = await awaitSaid("the address", "stderr", /listening on (http:\/\/[\d.]+:\d+)\D/i);
  const firstLink = await awaitSaid("the first invitation", "stdout", INVITATION);
  env.WARDKEY_URL = url;
  env.WARDKEY_KEY = readFileSync(join(folder, "wardkey-data/admin.key"), "utf8").trim();

  const client = (key) => async (path, body) => {
    const answer = await fetch(url + path, {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${key}`, "content-type": "application/json" },
      body: JSON.stringify(body),
    });
    if (!answer.ok) throw new Error(await answer.text());
    return answer.json();
  };
  const api = client(env.WARDKEY_KEY);
  const agent = client((await api("/v1/keys", { name: "support", role: "agent" })).key);

  return {
    url,
    origin: url.replace("127.0.0.1", "localhost"),
    folder,
    firstLink,
    run,
    cli,
    api,
    invite: async (name, role = "reviewer") =>
      (await cli("invite", name, "--role", role)).match(/http:\S+/)[0],
    /** Proposes a call as the agent `support`. Each `claim()` is a new attempt to run it. */
    async propose(tool, args, more) {
      const call = { session: randomUUID(), tool, arguments: args, ...more };
      const action = await agent("/v1/actions", call);
      const path = `/v1/actions/${action.id}`;
      return {
        ...action,
        now: () => api(path),
        claim: (more) => agent(`${path}/claim`, { claim: randomUUID(), arguments: args, ...more }),
        report: (result) => agent(`${path}/result`, result),
      };
    },
  };
}
