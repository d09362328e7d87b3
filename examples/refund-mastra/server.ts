// Runs a local Wardkey server for the example. In production it is a service of its own.
import { type ChildProcess, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const START_LIMIT_MS = 20_000;

export const binary = findBinary();

export class Server {
  readonly url: string;
  readonly #config: string;
  readonly #data: string;
  #process: ChildProcess | undefined;

  constructor(config: string, data: string, port: number) {
    this.url = `http://127.0.0.1:${port}`;
    this.#config = config;
    this.#data = data;
  }

  async start(): Promise<void> {
    const flags = [
      "--config",
      this.#config,
      "--data",
      this.#data,
      "--listen",
      new URL(this.url).host,
    ];
    const child = spawn(binary, ["serve", ...flags], { stdio: ["ignore", "ignore", "pipe"] });
    this.#process = child;
    let log = "";
    child.stderr.on("data", (text) => (log += text));
    const deadline = Date.now() + START_LIMIT_MS;
    while (!(await fetch(`${this.url}/healthz`).catch(() => undefined))?.ok) {
      if (child.exitCode !== null || Date.now() > deadline) {
        throw new Error(`The server did not start.\n${log}`);
      }
      await sleep(50);
    }
  }

  async kill(): Promise<void> {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
  }

  async newKey(name: string, role: string): Promise<string> {
    return JSON.parse(await this.#admin("/v1/keys", JSON.stringify({ name, role }))).key;
  }

  publicKey(): Promise<string> {
    return this.#admin("/v1/public-key.pem");
  }

  async #admin(path: string, body?: string): Promise<string> {
    const key = readFileSync(join(this.#data, "admin.key"), "utf8").trim();
    const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
    const answer = await fetch(this.url + path, { method: body ? "POST" : "GET", headers, body });
    if (!answer.ok) throw new Error(await answer.text());
    return answer.text();
  }
}

export async function unusedPort(): Promise<number> {
  const listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const { port } = listener.address() as AddressInfo;
  await once(listener.close(), "close");
  return port;
}

function findBinary(): string {
  const built = ["release", "debug"].map((profile) =>
    resolve(import.meta.dirname, "../../target", profile, "wardkey"),
  );
  const found = process.env.WARDKEY_BIN ?? built.find(existsSync) ?? "wardkey";
  if (spawnSync(found, ["--help"]).error) {
    throw new Error(`Cannot run ${found}. Run \`cargo build --release\`, or set WARDKEY_BIN.`);
  }
  return found;
}
