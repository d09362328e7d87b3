// What the tests of the gateway and of pipelines share.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { startServer } from "./server.js";

/** Starts the server on one of this folder's files, with each `$NAME` in it filled in. */
export function serveWith(file, values) {
  const directory = mkdtempSync(join(tmpdir(), "wardkey-mastra-config-"));
  after(() => rmSync(directory, { recursive: true }));
  const source = readFileSync(join(import.meta.dirname, file), "utf8");
  writeFileSync(
    join(directory, file),
    source.replace(/\$([A-Z]+)/g, (_, name) => values[name]),
  );
  return startServer(join(directory, file));
}

/** The two ways to run an agent. Each gives its whole output, and a stream also its `chunks`. */
export const runs = {
  generate: (agent, prompt, options) => agent.generate(prompt, options),
  async stream(agent, prompt, options, onChunk = () => {}) {
    const stream = await agent.stream(prompt, options);
    const chunks = [];
    for await (const chunk of stream.fullStream) {
      chunks.push(chunk);
      onChunk(chunk);
    }
    const failure = chunks.find(({ type }) => type === "error");
    if (failure) throw Object.defineProperty(failure.payload.error, "chunks", { value: chunks });
    return { ...(await stream.getFullOutput()), chunks };
  },
};

export const eventChunks = (chunks) =>
  chunks.filter(({ type }) => type === "data-wardkey").map(({ data }) => data);

/** How many events of this type the ledger holds. */
export async function countEvents(server, type) {
  const lines = (await (await server.admin("/v1/export")).text()).trim().split("\n");
  return lines.filter((line) => line.includes(`"${type}"`)).length;
}
