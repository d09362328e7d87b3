// Runs the chat beside a scratch Wardkey server. In production Wardkey is a service of its own.
import { execFileSync, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

const { env } = process;
const built = ["release", "debug"].map((profile) =>
  resolve(import.meta.dirname, "../../target", profile, "wardkey"),
);
const binary = env.WARDKEY_BIN ?? built.find(existsSync) ?? "wardkey";
const data = mkdtempSync(join(tmpdir(), "support-chat-"));

env.PORT ??= "3000";
env.CHAT_DATA = join(data, "chat");
env.NOTICE_URL = `http://127.0.0.1:${env.PORT}/notices`;
env.NOTICE_SECRET = `whsec_${randomBytes(32).toString("base64")}`;

const config = join(import.meta.dirname, "wardkey.toml");
const flags = ["--config", config, "--data", join(data, "wardkey"), "--listen", "127.0.0.1:0"];
const wardkey = spawn(binary, ["serve", ...flags], { stdio: ["ignore", "inherit", "pipe"] });
process.on("exit", () => {
  wardkey.kill("SIGKILL");
  rmSync(data, { recursive: true, maxRetries: 3 });
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit());

env.WARDKEY_URL = await new Promise<string>((listening, fail) => {
  let log = "";
  wardkey.stderr.on("data", (text) => {
    log += text;
    const url = log.match(/listening on (http:\S+)\n/)?.[1];
    if (url) listening(url);
  });
  wardkey.on("close", () => fail(new Error(`Wardkey did not start.\n${log}`)));
  wardkey.on("error", () => {
    fail(new Error(`Cannot run ${binary}. Run \`cargo build --release\`, or set WARDKEY_BIN.`));
  });
});

const adminKeyFile = join(data, "wardkey/admin.key");
env.WARDKEY_KEY = execFileSync(binary, ["key", "create", "support", "--role", "agent"], {
  env: { ...env, WARDKEY_KEY: readFileSync(adminKeyFile, "utf8").trim() },
  encoding: "utf8",
  stdio: "pipe",
}).trim();

console.log("Review refunds in the console, by the link above, or in another terminal:");
console.log(`  WARDKEY_URL=${env.WARDKEY_URL} WARDKEY_KEY=$(cat ${adminKeyFile}) ${binary} review`);
await import("./server.ts");
