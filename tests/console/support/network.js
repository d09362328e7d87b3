import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request as forward } from "node:http";
import { createServer } from "node:https";
import { join } from "node:path";
import { newFolder, onFileEnd } from "../../support/launcher.js";

const LATENCY_MS = 700;

/** Delays every request of the page from now on. */
export async function slowDown(page) {
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("Network.enable");
  await devtools.send("Network.emulateNetworkConditions", {
    offline: false,
    latency: LATENCY_MS,
    downloadThroughput: -1,
    uploadThroughput: -1,
  });
}

/**
 * Lets the page's next request for `path` reach the server, and keeps the answer from the page.
 * `answered` settles once the server has answered, and `deliver` passes that answer on.
 */
export async function holdAnswer(page, path) {
  const [answered, released] = [Promise.withResolvers(), Promise.withResolvers()];
  async function hold(route) {
    const response = await route.fetch();
    answered.resolve();
    await released.promise;
    await route.fulfill({ response });
  }
  await page.route(path, hold, { times: 1 });
  return { answered: answered.promise, deliver: released.resolve };
}

function selfSigned(host) {
  const folder = newFolder();
  const command =
    "req -x509 -newkey rsa:2048 -nodes -days 1 -keyout key.pem -out cert.pem " +
    `-subj /CN=${host} -addext subjectAltName=DNS:${host}`;
  execFileSync("openssl", command.split(" "), { cwd: folder, stdio: "pipe" });
  const [key, cert] = ["key.pem", "cert.pem"].map((name) => readFileSync(join(folder, name)));
  return { key, cert };
}

/** Starts an HTTPS reverse proxy for `host` on loopback. Set its `target` to the server's URL. */
export async function httpsProxy(host) {
  const proxy = {};
  const server = createServer(selfSigned(host), (request, response) => {
    const headers = {
      ...request.headers,
      host: new URL(proxy.target).host,
      "x-forwarded-for": request.socket.remoteAddress,
      "x-forwarded-proto": "https",
    };
    const onward = forward(proxy.target + request.url, { method: request.method, headers });
    onward.on("response", (answer) =>
      answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
    );
    onward.on("error", () => response.destroy());
    request.pipe(onward);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onFileEnd(() => server.close().closeAllConnections());
  proxy.url = `https://${host}:${server.address().port}`;
  return proxy;
}
