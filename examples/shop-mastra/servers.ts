// Runs what the apps talk to. In production each is a service of its own.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { binary, unusedPort } from "../refund-mastra/server.ts";

const START_LIMIT_MS = 20_000;

export interface Surroundings {
  /** Takes OpenAI's place. */
  provider: string | undefined;
  warehouse: string;
  webhookSecret: string;
}

export interface LocalWardkey {
  url: string;
  newAgentKey(name: string): string;
  stop(): Promise<void>;
}

/** Serves a copy of wardkey.toml that has this run's addresses in it. */
export async function startWardkey(around: Surroundings): Promise<LocalWardkey> {
  const cwd = mkdtempSync(join(tmpdir(), "shop-mastra-"));
  const config = readFileSync(join(import.meta.dirname, "wardkey.toml"), "utf8")
    .replace("https://api.openai.com", (openai) => around.provider ?? openai)
    .replace("http://127.0.0.1:8080", around.warehouse);
  writeFileSync(join(cwd, "wardkey.toml"), config);

  const address = `127.0.0.1:${await unusedPort()}`;
  const url = `http://${address}`;
  const env = {
    ...process.env,
    OPENAI_API_KEY: process.env.OPENAI_API_KEY || "scripted",
    ORDER_WEBHOOK_SECRET: around.webhookSecret,
  };
  const flags = ["--config", "wardkey.toml", "--data", "data", "--listen", address];
  const child = spawn(binary, ["serve", ...flags], {
    cwd,
    env,
    stdio: ["ignore", "ignore", "pipe"],
  });
  const log = text(child.stderr);
  const stop = async () => {
    if (child.kill("SIGKILL")) await once(child, "exit");
    rmSync(cwd, { recursive: true });
  };

  const deadline = Date.now() + START_LIMIT_MS;
  while (!(await fetch(`${url}/healthz`).catch(() => undefined))?.ok) {
    if (child.exitCode !== null || Date.now() > deadline) {
      await stop();
      throw new Error(`The server did not start.\n${await log}`);
    }
    await sleep(50);
  }

  const admin = readFileSync(join(cwd, "data/admin.key"), "utf8").trim();
  const newAgentKey = (name: string) =>
    execFileSync(binary, ["key", "create", name, "--role", "agent"], {
      env: { ...process.env, WARDKEY_URL: url, WARDKEY_KEY: admin },
      encoding: "utf8",
      stdio: "pipe",
    }).trim();
  return { url, newAgentKey, stop };
}

/** Listens on loopback until the process has nothing else to do. Returns the address. */
export async function listen(handler: RequestListener): Promise<string> {
  const server = createServer(handler).listen(0, "127.0.0.1").unref();
  await once(server, "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}
