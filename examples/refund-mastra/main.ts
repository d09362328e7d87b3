// Takes one refund through review, a restart of everything, and an offline check of its evidence.
import { execFileSync, fork } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type HeldCall, Wardkey } from "wardkey-mastra";
import { binary, Server, unusedPort } from "./server.ts";

const directory = mkdtempSync(join(tmpdir(), "refund-mastra-"));
const config = join(import.meta.dirname, "wardkey.toml");
const server = new Server(config, join(directory, "wardkey-data"), await unusedPort());

try {
  await server.start();
  const { url } = server;
  const agentKey = await server.newKey("support", "agent");
  const reviewer = new Wardkey({ url, key: await server.newKey("refund-desk", "reviewer") });
  const observer = new Wardkey({ url, key: await server.newKey("payments", "observer") });

  console.log(
    `1. The agent (${process.env.OPENAI_API_KEY ? "OpenAI" : "scripted"}) gets a request.`,
  );
  const first = await runAgent(agentKey);
  const [held] = first.held;
  if (!held) throw new Error(`No refund was held. The agent said: ${first.text}`);
  const action = await reviewer.get(held.actionId);
  console.log(`   Held: ${action.tool} ${JSON.stringify(action.arguments)}`);
  console.log(`   ${action.verdict.reason}`);

  console.log("2. The agent's process has ended. This script approves, with a reviewer's key.");
  await reviewer.review(action, { decision: "approve", reason: "The order arrived broken." });

  console.log("3. The server is killed and started again.");
  await server.kill();
  await server.start();

  console.log("4. A new process resumes the run.");
  console.log(`   ${(await runAgent(agentKey, held.runId)).text}`);

  const payments = readFileSync(join(directory, "payments.jsonl"), "utf8").trim().split("\n");
  if (payments.length !== 1) throw new Error(`The refund was paid ${payments.length} times.`);
  console.log("5. The provider paid once. An observer records its receipt and the outcome.");
  const { reference } = JSON.parse(payments[0]);
  await observer.recordReceipt(action.id, { provider: "example-payments", reference });
  await observer.recordOutcome(action.id, { status: "succeeded" });

  writeFileSync(
    join(directory, "refund.zip"),
    await reviewer.evidence(action.id, { payloads: true }),
  );
  writeFileSync(join(directory, "key.pem"), await server.publicKey());
} finally {
  await server.kill();
}

const verify = ["verify", join(directory, "refund.zip"), "--key", join(directory, "key.pem")];
console.log(`6. With the server stopped: wardkey ${verify.join(" ")}\n`);
execFileSync(binary, verify, { stdio: "inherit" });

/** The agent's process is given the agent's key alone, with which it cannot approve. */
async function runAgent(
  key: string,
  ...argv: string[]
): Promise<{ text: string; held: HeldCall[] }> {
  const env = {
    ...process.env,
    WARDKEY_URL: server.url,
    WARDKEY_KEY: key,
    MASTRA_TELEMETRY_DISABLED: "1",
    MASTRA_OFFLINE: "1",
  };
  const child = fork(join(import.meta.dirname, "agent.ts"), argv, { cwd: directory, env });
  const answer = once(child, "message");
  const [status] = await once(child, "close");
  if (status !== 0) throw new Error("The agent failed. Its error is above.");
  return (await answer)[0];
}
