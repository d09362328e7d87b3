import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Wardkey } from "wardkey-mastra";

const here = import.meta.dirname;
const binary = process.env.WARDKEY_BIN ?? join(here, "../../../../target/debug/wardkey");

/** Starts the real server for one test file, and points WARDKEY_URL and WARDKEY_KEY at it. */
export async function startServer(config = join(here, "policy.toml")) {
  if (!existsSync(binary)) throw new Error(`${binary} is absent. Build it, or set WARDKEY_BIN.`);
  const directory = mkdtempSync(join(tmpdir(), "wardkey-mastra-"));
  const data = join(directory, "data");
  const url = await unusedUrl();
  let child;

  async function start() {
    const flags = ["--config", config, "--data", data, "--listen", new URL(url).host];
    child = spawn(binary, ["serve", ...flags], { stdio: ["ignore", "ignore", "pipe"] });
    const log = buffer(child.stderr);
    while (!(await fetch(`${url}/healthz`).catch(() => {}))?.ok) {
      if (child.exitCode !== null) throw new Error(`The server did not start: ${await log}`);
      await sleep(25);
    }
  }
  async function stop() {
    if (child.kill("SIGKILL")) await once(child, "exit");
  }
  after(async () => {
    await stop();
    rmSync(directory, { recursive: true });
  });
  await start();

  const authorization = `Bearer ${readFileSync(join(data, "admin.key"), "utf8").trim()}`;
  async function admin(path, body) {
    const method = body ? "POST" : "GET";
    const headers = { authorization, "content-type": "application/json" };
    const answer = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
    if (!answer.ok) throw new Error(await answer.text());
    return answer;
  }
  const newKey = async (name, role) => (await (await admin("/v1/keys", { name, role })).json()).key;
  process.env.WARDKEY_URL = url;
  process.env.WARDKEY_KEY = await newKey("support", "agent");
  const reviewer = new Wardkey({ key: await newKey("desk", "reviewer") });
  const observer = new Wardkey({ key: await newKey("payments", "observer") });

  /** The actions of one session, oldest first, each with its call. */
  async function actions(session) {
    const all = (await (await admin("/v1/actions?limit=500")).json()).actions;
    const calls = await Promise.all(all.reverse().map(({ id }) => reviewer.get(id)));
    return calls.filter((action) => action.session === session);
  }

  return {
    url,
    directory,
    reviewer,
    observer,
    start,
    stop,
    admin,
    newKey,
    actions,
    async decide(id, decision, reason) {
      return reviewer.review(await reviewer.get(id), { decision, reason });
    },
    async nextAction(session, state = "pending") {
      for (let tries = 0; tries < 200; tries++) {
        const found = (await actions(session)).find((action) => action.state === state);
        if (found) return found;
        await sleep(25);
      }
      throw new Error(`Nothing became ${state} in ${session}.`);
    },
    async verifyOffline(bundle) {
      const [zip, pem] = ["bundle.zip", "key.pem"].map((name) => join(directory, name));
      writeFileSync(zip, bundle);
      writeFileSync(pem, await (await admin("/v1/public-key.pem")).text());
      return spawnSync(binary, ["verify", zip, "--key", pem, "--json"], { encoding: "utf8" });
    },
  };
}

/** A loopback listener that lasts for one test. */
export async function listen(t, handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/**
 * A client that reaches the real server through a faulty link. For each request, `fault` may answer
 * "drop request", "drop answer", "hold answer" or "busy".
 */
export async function throughProxy(t, fault = () => {}) {
  const requests = [];
  const url = await listen(t, async (request, response) => {
    const body = await buffer(request);
    const seen = { path: request.url, body: body.length ? JSON.parse(body) : undefined };
    requests.push(seen);
    const kind = await fault(seen);
    if (kind === "drop request") return response.destroy();
    if (kind === "busy") return response.writeHead(503).end();
    const answer = await fetch(process.env.WARDKEY_URL + request.url, {
      method: request.method,
      headers: { authorization: request.headers.authorization, "content-type": "application/json" },
      body: body.length ? body : undefined,
    });
    const bytes = await buffer(answer.body);
    if (kind === "drop answer") return response.destroy();
    if (kind === "hold answer") return;
    response.writeHead(answer.status).end(bytes);
  });
  return { client: new Wardkey({ url }), url, requests };
}

async function unusedUrl() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return `http://127.0.0.1:${port}`;
}
