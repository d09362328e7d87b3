import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { Wardkey } from "wardkey-mastra";
import {
  eventually,
  listen,
  readConfig,
  runWardkey,
  startServer,
} from "../../../../tests/support/launcher.js";

/**
 * Starts the real server on one of this folder's configs, with each `$NAME` in it filled in.
 * Points WARDKEY_URL and WARDKEY_KEY at it, and adds helpers that use the adapter's own client.
 */
export async function serve(file = "policy.toml", values = {}) {
  const server = await startServer({ config: readConfig(join(import.meta.dirname, file), values) });
  process.env.WARDKEY_URL = server.url;
  process.env.WARDKEY_KEY = await server.newKey("support", "agent");
  const reviewer = new Wardkey({ key: await server.newKey("desk", "reviewer") });
  const observer = new Wardkey({ key: await server.newKey("payments", "observer") });

  /** The actions of one session, oldest first, each with its call. */
  async function actions(session) {
    const listed = await server.listActions();
    const all = await Promise.all(listed.map(({ id }) => reviewer.get(id)));
    return all.filter((action) => action.session === session);
  }

  return {
    ...server,
    reviewer,
    observer,
    actions,
    async decide(id, decision, reason) {
      return reviewer.review(await reviewer.get(id), { decision, reason });
    },
    nextAction(session, state = "pending") {
      return eventually(`an action that is ${state} in ${session}`, async () =>
        (await actions(session)).find((action) => action.state === state),
      );
    },
    async verifyOffline(bundle) {
      const publicKey = await server.request("/v1/public-key.pem");
      writeFileSync(join(server.folder, "key.pem"), await publicKey.text());
      writeFileSync(join(server.folder, "bundle.zip"), bundle);
      return runWardkey(server.folder, ["verify", "bundle.zip", "--key", "key.pem", "--json"]);
    },
  };
}

/**
 * A client that reaches the real server through a faulty link. For each request, `fault` may answer
 * "drop request", "drop answer", "hold answer" or "busy".
 */
export async function throughProxy(fault = () => {}) {
  const requests = [];
  const url = await listen(async (request, response) => {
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
    const bytes = Buffer.from(await answer.arrayBuffer());
    if (kind === "drop answer") return response.destroy();
    if (kind === "hold answer") return;
    response.writeHead(answer.status).end(bytes);
  });
  return { client: new Wardkey({ url }), url, requests };
}
