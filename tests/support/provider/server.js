import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { chat } from "./chat.js";
import { messages } from "./messages.js";
import { responses } from "./responses.js";
import { Script } from "./script.js";
import { Refusal, sendJson, sendStream } from "./wire.js";

export const PROVIDER_KEY = "provider-key";

const protocols = {
  "/v1/responses": responses,
  "/v1/chat/completions": chat,
  "/v1/messages": messages,
};

/**
 * A model provider on loopback that answers from scripts. A request names its script by holding
 * the script's id anywhere in its body, so any number of conversations can run at once.
 *
 *     POST /scripts             a script (see `Script`); answers its `id`
 *     GET  /scripts/ID          what the script has seen
 *     POST /scripts/ID/add      more `replies` and `asides`
 *     POST /scripts/ID/resume   lets a paused stream go on
 *     POST /check               an `http` processor
 *
 * For a client that cannot name a script, set the provider's `defaultScript`. With `acceptsAnyKey`,
 * a request need not carry `PROVIDER_KEY`. `otherPaths` is the JSON answer to any other path.
 */
export async function startProvider({ acceptsAnyKey = false, otherPaths } = {}) {
  const provider = { acceptsAnyKey, otherPaths, defaultScript: undefined };
  const server = createServer((request, response) =>
    route(provider, request, response).catch((error) => {
      console.error(error);
      response.destroy();
    }),
  );
  server.keepAliveTimeout = 0;
  await once(server.listen(0, "127.0.0.1"), "listening");
  provider.url = `http://127.0.0.1:${server.address().port}`;
  provider.close = () => server.close().closeAllConnections();
  return provider;
}

async function route(provider, request, response) {
  const path = request.url.split("?")[0];
  const raw = await text(request);
  if (path in protocols) return serveModel(provider, protocols[path], request, raw, response);
  if (path === "/check") {
    const script = Script.namedIn(raw, provider.defaultScript);
    return sendJson(response, 200, script.check(JSON.parse(raw)));
  }
  if (path === "/scripts") return sendJson(response, 200, { id: new Script(JSON.parse(raw)).id });
  if (path.startsWith("/scripts/")) {
    const script = Script.namedIn(path);
    if (path.endsWith("/add")) script.add(JSON.parse(raw));
    if (path.endsWith("/resume")) script.resume();
    return sendJson(response, 200, script.seen);
  }
  if (provider.otherPaths) return sendJson(response, 200, provider.otherPaths);
  sendJson(response, 404, { error: `No route ${path}` });
}

function checkKey(headers) {
  const keys = [headers["x-api-key"], headers.authorization?.replace("Bearer ", "")];
  if (!keys.some(Boolean) || keys.some((key) => key && key !== PROVIDER_KEY)) {
    throw new Refusal("Incorrect API key provided.", 401);
  }
}

async function serveModel(provider, protocol, { headers }, raw, response) {
  let script;
  try {
    script = Script.namedIn(raw, provider.defaultScript);
    if (!provider.acceptsAnyKey) checkKey(headers);
    const body = JSON.parse(raw);
    const asked = protocol.read(body, headers);
    const answer = protocol.answer(script.reply(asked, body, headers), body, asked);
    script.seen.answers.push(answer);
    if (body.stream) await sendStream(response, protocol.frames(answer, body), script);
    else sendJson(response, 200, answer);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    script?.seen.refusals.push(error.message);
    sendJson(response, error.status, protocol.error(error));
  }
}
