// Starts the real `wardkey` binary for the JavaScript tests. README.md has an overview.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import {
  existsSync,
  mkdtempSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

export const REPOSITORY = join(import.meta.dirname, "../..");
export const BINARY = resolve(process.env.WARDKEY_BIN || join(REPOSITORY, "target/debug/wardkey"));
export const PATIENCE_MS = 60_000;
const POLL_MS = 25;
const LISTENING = /listening on (http:\/\/[\d.]+:\d+)\n/;

const cleanups = [];

/** Runs `cleanup` when the test file ends. The latest runs first, so a process ends before its folder. */
export function onFileEnd(cleanup) {
  cleanups.push(cleanup);
}

async function cleanUp() {
  while (cleanups.length) await cleanups.pop()();
}
after(cleanUp);
// The test runner sends SIGTERM to a file that runs out of time.
process.once("SIGTERM", () => cleanUp().finally(() => process.exit(1)));

/** Polls until `look` returns a truthy value, and returns that value. */
export async function eventually(what, look, timeoutMs = PATIENCE_MS) {
  const deadline = Date.now() + timeoutMs;
  while (Date.now() < deadline) {
    const found = await look();
    if (found) return found;
    await sleep(POLL_MS);
  }
  throw new Error(`Gave up waiting for ${what}.`);
}

/** Makes a folder that is removed when the test file ends. */
export function newFolder() {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "wardkey-test-")));
  onFileEnd(() => rmSync(folder, { recursive: true }));
  return folder;
}

/** Reads a config file, and replaces each `$NAME` that is a key of `values`. */
export function readConfig(path, values = {}) {
  return readFileSync(path, "utf8").replace(/\$([A-Z_]+)/g, (text, name) => values[name] ?? text);
}

/** Serves `handler` on loopback until the test file ends, and returns its URL. */
export async function listen(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  onFileEnd(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** Spawns a process that is killed when the test file ends. */
export function startProcess(command, args, options) {
  const child = spawn(command, args, options);
  onFileEnd(() => kill(child));
  return child;
}

async function kill(child) {
  if (child.kill("SIGKILL")) await once(child, "exit");
}

function requireBinary() {
  if (!existsSync(BINARY)) {
    throw new Error(`No binary at ${BINARY}. Run \`cargo build\`, or set WARDKEY_BIN.`);
  }
}

/** Runs a `wardkey` command to its end, and returns its `status`, `stdout` and `stderr`. */
export function runWardkey(folder, args, env) {
  requireBinary();
  const options = { cwd: folder, env: { ...process.env, ...env } };
  return new Promise((done) => {
    execFile(BINARY, args, options, (error, stdout, stderr) => {
      done({ status: error ? error.code : 0, stdout, stderr });
    });
  });
}

/** Starts a `wardkey` command that listens, such as `serve` or `demo --serve`. */
export function startWardkey(folder, args, { env, address = "127.0.0.1:0" } = {}) {
  requireBinary();
  const child = startProcess(BINARY, [...args, "--listen", address], {
    cwd: folder,
    env: { ...process.env, ...env },
    stdio: ["ignore", "pipe", "pipe"],
  });
  const output = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"]) {
    child[stream].setEncoding("utf8").on("data", (text) => {
      output[stream] += text;
    });
  }
  return {
    output,
    kill: () => kill(child),
    /** Waits until "stdout" or "stderr" matches `pattern`, and returns the first group. */
    waitForOutput(what, stream, pattern) {
      return eventually(what, () => {
        if (child.exitCode !== null) throw new Error(`wardkey exited: ${output.stderr}`);
        return output[stream].match(pattern)?.[1];
      });
    },
  };
}

/**
 * Starts `wardkey serve`, and waits until it listens. `config` is the text of its wardkey.toml,
 * and may be left out if `folder` already has that file. `options` are more options of the command.
 */
export async function startServer({ config, env, options = [], folder = newFolder() }) {
  if (config !== undefined) writeFileSync(join(folder, "wardkey.toml"), config);
  let running = startWardkey(folder, ["serve", ...options], { env });
  const url = await running.waitForOutput("the server's address", "stderr", LISTENING);
  const adminKey = readFileSync(join(folder, "wardkey-data/admin.key"), "utf8").trim();
  let reviewerKey;

  /** Sends a GET, or a POST if there is a body. Returns the response, and throws if it is an error. */
  async function request(path, body, key = adminKey) {
    const response = await fetch(url + path, {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${key}`, "content-type": "application/json" },
      body: JSON.stringify(body),
    });
    if (!response.ok) throw new Error(await response.text());
    return response;
  }

  /** Like `request`, but returns the parsed JSON. */
  async function api(path, body, key) {
    const response = await request(path, body, key);
    return response.json();
  }

  async function newKey(name, role) {
    const { key } = await api("/v1/keys", { name, role });
    return key;
  }

  /** The actions that match the query, oldest first and without their calls. */
  async function listActions(query) {
    const { actions } = await api(`/v1/actions?${new URLSearchParams({ limit: 500, ...query })}`);
    return actions.reverse();
  }

  const getAction = (id) => api(`/v1/actions/${id}`);

  return {
    url,
    folder,
    request,
    api,
    newKey,
    listActions,
    getAction,
    log: () => running.output.stderr,
    waitForOutput: (what, stream, pattern) => running.waitForOutput(what, stream, pattern),
    kill: () => running.kill(),

    /** Starts a killed server again, with the same data and URL. */
    async start() {
      running = startWardkey(folder, ["serve", ...options], { env, address: new URL(url).host });
      await running.waitForOutput("the server's address", "stderr", LISTENING);
    },

    /** Runs a `wardkey` command in the server's folder, as its admin. */
    run: (...args) => runWardkey(folder, args, { WARDKEY_URL: url, WARDKEY_KEY: adminKey }),

    /** Approves or rejects a held action, as the reviewer `desk`. */
    async review(id, decision, reason) {
      reviewerKey ??= newKey("desk", "reviewer");
      const { digest } = await getAction(id);
      return api(`/v1/actions/${id}/review`, { decision, digest, reason }, await reviewerKey);
    },
  };
}
