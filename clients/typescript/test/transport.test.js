import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { inspect } from "node:util";
import { UnavailableError, Wardkey } from "wardkey-client";
import { listen } from "../../../tests/support/launcher.js";
import { newSession, refundOf, serve } from "./wardkey.js";

await serve();

const key = "a-key-for-this-test";
const printed = (value) => inspect(value, { showHidden: true, depth: null });
const refundAt = (options) => newSession(options).guard("refund", assert.fail)({ amount: 15 });

/** A client whose server only notes the paths that it is asked for. */
async function recording() {
  const paths = [];
  const url = await listen((request, response) => {
    paths.push(request.url);
    response.writeHead(404).end();
  });
  return { client: new Wardkey({ url }), paths };
}

const failure = (promise) => promise.then(assert.fail, (error) => error);

test("HTTP is accepted on loopback alone", () => {
  for (const host of ["127.0.0.1:1", "127.1.2.3", "localhost:1", "[::1]:1"]) {
    assert.ok(new Wardkey({ url: `http://${host}` }));
  }
  assert.ok(new Wardkey({ url: "https://wardkey.example/prefix/" }));
  for (const url of ["http://a.example", "http://127.0.0.1.example", "ftp://localhost"]) {
    assert.throws(() => new Wardkey({ url }), { code: "misconfigured", message: /HTTPS/ });
  }
});

test("with no WARDKEY_URL the address is the CLI's default", async (t) => {
  const { WARDKEY_URL } = process.env;
  t.after(() => Object.assign(process.env, { WARDKEY_URL }));
  delete process.env.WARDKEY_URL;
  // That port is not this test's, so nothing is sent to it.
  const fetch = t.mock.method(globalThis, "fetch", async () => new Response());
  await new Wardkey().evidence("some-id");
  assert.equal(new URL(fetch.mock.calls[0].arguments[0]).origin, "http://127.0.0.1:7341");
});

test("bad settings are refused, naming the remedy and not the value", () => {
  const cases = [
    [{ url: "" }, /WARDKEY_URL/],
    [{ url: key }, /WARDKEY_URL/],
    [{ url: `https://user:${key}@wardkey.example` }, /credentials/],
    [{ url: `https://wardkey.example?key=${key}` }, /query/],
    [{ key: "" }, /WARDKEY_KEY.*wardkey key create NAME --role agent/],
    [{ key: `${key}\nmore` }, /WARDKEY_KEY/],
    [{ timeoutSeconds: Infinity }, /timeoutSeconds/],
  ];
  for (const [options, remedy] of cases) {
    assert.throws(
      () => new Wardkey(options),
      (error) => remedy.test(error.message) && !printed(error).includes(key),
    );
  }
});

test("the key is in no printed client and no error", async () => {
  const client = new Wardkey({ key });
  const error = await failure(client.get("some-id"));
  assert.equal(error.code, "unauthenticated");
  assert.ok(!(printed([client, error]) + JSON.stringify(client)).includes(key));
});

test("secrets that an answer echoes are taken out of the error", async () => {
  const url = await listen(async (request, response) => {
    const detail = `${request.headers.authorization} ${(await json(request)).claim}`;
    response.writeHead(400).end(JSON.stringify({ code: "invalid_request", detail }));
  });
  await assert.rejects(refundAt({ url, key }), { message: "Bearer [secret] [secret]" });
});

test("a redirect is not followed", async () => {
  const reached = [];
  const location = await listen((request, response) => response.end(`${reached.push(request)}`));
  const url = await listen((_, response) => response.writeHead(307, { location }).end());
  await assert.rejects(new Wardkey({ url }).get("id"), {
    code: "unavailable",
    message: /redirect/,
  });
  assert.equal(reached.length, 0);
});

const stalls = { "never begins": () => {}, "never ends": (_, response) => response.write("{") };
for (const [kind, handler] of Object.entries(stalls)) {
  test(`an answer that ${kind} times out`, async () => {
    const client = new Wardkey({ url: await listen(handler), timeoutSeconds: 0.1 });
    await assert.rejects(client.get("id"), { code: "unavailable", message: /no answer in 0.1 s/ });
  });
}

test("an endless answer is cut off", async () => {
  function* endless() {
    for (;;) yield Buffer.alloc(1 << 20);
  }
  const url = await listen((_, response) => Readable.from(endless()).pipe(response));
  await assert.rejects(new Wardkey({ url }).get("id"), { message: /over 16 MiB/ });
  await assert.rejects(new Wardkey({ url }).evidence("id"), { message: /over 128 MiB/ });
});

test("an oversized request is not sent", async () => {
  const { client, paths } = await recording();
  const call = { session: "s", tool: "note", arguments: { text: "x".repeat(5 << 20) } };
  await assert.rejects(client.declare(call), { code: "too_large" });
  assert.deepEqual(paths, []);
});

test("an id cannot reach another route", async () => {
  const { client, paths } = await recording();
  await assert.rejects(client.get("../keys?x#y"), UnavailableError);
  for (const id of ["", ".", ".."])
    await assert.rejects(client.get(id), { code: "invalid_request" });
  assert.deepEqual(paths, ["/v1/actions/..%2Fkeys%3Fx%23y"]);
});

test("only an explicit grant runs a tool", async () => {
  const real = await newSession().propose(refundOf(15));
  const answers = [
    ["<html>", UnavailableError],
    [{ granted: true }, UnavailableError],
    [{ ...real, state: "claimed", granted: "true" }, UnavailableError],
    [{ ...real, state: "claimed", granted: undefined }, UnavailableError],
    [{ ...real, state: "allowed", granted: false }, { code: "not_granted" }],
    [{ ...real, state: "novel", granted: true }, { code: "not_granted" }],
  ];
  for (const [answer, expected] of answers) {
    const url = await listen((_, response) => response.end(JSON.stringify(answer)));
    await assert.rejects(refundAt({ url }), expected);
  }
});
