import assert from "node:assert/strict";
import test from "node:test";
import { person } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const server = await serve();

/** What a signed-in page sends with a change. */
async function headersOf(page) {
  const [{ name, value }] = await page.context().cookies();
  const csrf = await page.locator("body").getAttribute("data-csrf");
  return { cookie: `${name}=${value}`, origin: server.origin, "x-wardkey-csrf": csrf };
}

/** Gives the status of a POST. A header that is `undefined` is left out. */
async function post(url, headers, body) {
  const all = Object.entries({ "content-type": "application/json", ...headers });
  const init = { headers: all.filter(([, value]) => value), body: JSON.stringify(body) };
  return (await fetch(url, { method: "POST", ...init })).status;
}

test("the cookie is for this host alone, and no script can read it", async (t) => {
  const page = await person(t, server, "ann");

  const [cookie, ...others] = await page.context().cookies();

  assert.partialDeepStrictEqual(cookie, {
    name: "__Host-wardkey",
    domain: "localhost",
    path: "/",
    secure: true,
    httpOnly: true,
    sameSite: "Lax",
  });
  assert.deepEqual(others, []);
  assert.equal(await page.evaluate(() => document.cookie), "");
  assert(!(await page.content()).includes(cookie.value));
});

test("pages, assets and failures all have the content security policy", async (t) => {
  const page = await person(t, server, "bo");
  for (const path of ["/", "/sign-in", "/console/script.js", "/actions/none"]) {
    const headers = (await page.goto(path)).headers();
    assert.deepEqual(headers["content-security-policy"].split("; ").toSorted(), [
      "base-uri 'none'",
      "connect-src 'self'",
      "default-src 'none'",
      "form-action 'self'",
      "frame-ancestors 'none'",
      "img-src 'self'",
      "script-src 'self'",
      "style-src 'self'",
    ]);
    assert.equal(headers["x-content-type-options"], "nosniff");
    assert.equal(headers["cache-control"], "no-store");
  }
});

test("a change needs the console's origin and its own page's token", async (t) => {
  const own = await headersOf(await person(t, server, "cy"));
  const other = await headersOf(await person(t, server, "di"));
  const action = await server.propose("refund", { order: "A-1" });
  const review = (changes, answer = "reject") =>
    post(
      `${server.url}/actions/${action.id}/review`,
      { ...own, ...changes },
      { digest: action.digest, reason: "", answer },
    );

  for (const changes of [
    { "x-wardkey-csrf": undefined },
    { "x-wardkey-csrf": other["x-wardkey-csrf"] },
    { origin: undefined },
    { origin: "null" },
    { origin: "https://elsewhere.example" },
    { origin: "http://localhost:1" },
    { origin: `${server.origin}.elsewhere.example` },
  ]) {
    assert.equal(await review(changes), 403, JSON.stringify(Object.entries(changes)));
  }
  assert.equal(await review({ cookie: undefined }), 401);
  assert.equal(await review({}, "1"), 400, "an approval without a passkey's signature");
  assert.equal((await action.now()).state, "pending");

  assert.equal(await review({}), 200);
  assert.equal((await action.now()).state, "rejected");
});

test("an admin's cookie opens no API route, as a cookie or as a key", async (t) => {
  const own = await headersOf(await person(t, server, "ed", "admin"));
  const token = own.cookie.split("=")[1];
  const { id, digest, now } = await server.propose("refund", { order: "A-2" });

  for (const headers of [own, { authorization: `Bearer ${token}` }, { "x-api-key": token }]) {
    for (const path of ["actions", `actions/${id}`, "keys", "policy", "export"]) {
      assert.equal((await fetch(`${server.url}/v1/${path}`, { headers })).status, 401, path);
    }
    const review = { decision: "approve", digest };
    assert.equal(await post(`${server.url}/v1/actions/${id}/review`, headers, review), 401);
  }
  assert.equal((await now()).state, "pending");
});

test("after ten failed attempts, even a good one is refused", async () => {
  // The count lasts a minute from the first attempt, so no browser is started within it.
  const { url, origin, firstLink } = await serve();
  const attempt = (token) => post(`${url}/join/invitation`, { origin }, { token });
  const good = new URL(firstLink).hash.slice(1);
  for (let count = 0; count < 12; count++) assert.equal(await attempt(good), 200);

  const wrong = `wk_default_${"0".repeat(64)}`;
  const statuses = await Promise.all(Array.from({ length: 15 }, () => attempt(wrong)));

  assert.equal(statuses.filter((status) => status === 429).length, 5);
  assert(statuses.every((status) => status >= 400 && status < 500));
  assert.equal(await attempt(good), 429);
  for (const path of ["/join", "/sign-in/challenge", "/sign-in"]) {
    assert.equal(await post(url + path, { origin, "x-forwarded-for": "192.0.2.1" }, {}), 429, path);
  }
});
