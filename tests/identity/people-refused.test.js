import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import test from "node:test";
import { button, failure, follow, person, visitor } from "../console/support/browser.js";
import {
  answerFor,
  attempt,
  bring,
  cookieJar,
  employee,
  PEOPLE,
  serveFor,
  startCompany,
} from "./support/provider.js";

const STAFF = `groups = { staff = { role = "reviewer" } }\n`;
const company = await startCompany({ hasFullIdTokens: true });
company.employ("ann", ["staff"]);
// A server takes ten failed attempts in a minute, so the tests are spread over three.
const [forTokens, forAnswers, open] = await Promise.all([
  serveFor(company, PEOPLE + STAFF),
  serveFor(company, PEOPLE + STAFF),
  serveFor(company, `${PEOPLE}${STAFF}invited_accounts = true\n`),
]);

async function assertRefused(response, why, status = 403) {
  assert.match(await response.text(), why);
  assert.equal(response.status(), status);
  assert.doesNotMatch(response.headers()["set-cookie"] ?? "", /__Host-wardkey=\w/);
}

async function signInByPasskey(page) {
  await page.context().clearCookies();
  await page.goto("/sign-in");
  await button(page, "Sign in with a passkey").click();
}

for (const [what, claims, why] of [
  ["a wrong issuer", { iss: "https://other.example" }, /its issuer is not/],
  ["a wrong audience", { aud: "other" }, /its audience is not console/],
  ["another client as its party", { aud: ["console", "other"], azp: "other" }, /another client/],
  ["a wrong nonce", { nonce: "other" }, /its nonce/],
  ["no nonce", { nonce: undefined }, /its nonce/],
  ["an end in the past", { exp: 1 }, /expired/],
  ["an unverified email", { email_verified: false }, /not verified/],
  ["no group that has a role", { groups: ["guests"] }, /has a role here/],
  ["no group", { groups: [] }, /has a role here/],
]) {
  test(`an ID token with ${what} is refused`, async (t) => {
    company.nextIdToken = claims;

    await assertRefused(await attempt(t, forTokens, "ann"), why);
  });
}

for (const [name, why] of [
  ["state", /state is not that of this browser/],
  ["iss", /does not come from the issuer/],
  ["code", /no longer accepts/],
]) {
  test(`an answer with a wrong \`${name}\` is refused`, async (t) => {
    const jar = await cookieJar(t);
    const answer = await answerFor(jar, forAnswers, "ann");
    answer.searchParams.set(name, "other");

    await assertRefused(await bring(jar, answer), why);
  });
}

test("a code is refused in another browser, even with that browser's state", async (t) => {
  const answer = await answerFor(await cookieJar(t), forAnswers, "ann");
  const other = await cookieJar(t);
  await assertRefused(await bring(other, answer), /no sign-in under way/);

  const { searchParams } = await answerFor(other, forAnswers, "ann");
  answer.searchParams.set("state", searchParams.get("state"));

  await assertRefused(await bring(other, answer), /no longer accepts/);
});

test("a replayed code is refused, even with the cookie that it first came with", async (t) => {
  const jar = await cookieJar(t);
  const answer = await answerFor(jar, forAnswers, "ann");
  const copy = await cookieJar(t, await jar.storageState());

  assert.equal((await bring(jar, answer)).status(), 303);

  await assertRefused(await bring(copy, answer), /no longer accepts/);
});

test("an invitation is refused without `invited_accounts`", async (t) => {
  const page = await visitor(t, forAnswers);

  await page.goto(await forAnswers.invite("cy"));

  assert.match(await failure(page), /only people who sign in with their company/);
});

test("a company's account cannot sign in by its passkey alone", async (t) => {
  const page = await employee(t, open, "di", ["staff"]);

  await signInByPasskey(page);

  assert.match(await failure(page), /your company's/);
});

test("an invited account signs in only while `invited_accounts` is set", async (t) => {
  const page = await person(t, open, "eve");
  await page.context().clearCookies();
  await page.goto("/sign-in?next=/account");
  await follow(button(page, "Sign in with a passkey"));
  assert.equal(page.url(), `${open.origin}/account`);
  await page.goto("about:blank");

  const path = join(open.folder, "wardkey.toml");
  writeFileSync(path, readFileSync(path, "utf8").replace("invited_accounts = true", ""));
  await open.kill();
  await open.start();

  await page.goto("/");
  assert.equal(page.url(), `${open.origin}/sign-in`);
  await signInByPasskey(page);
  assert.match(await failure(page), /only people who sign in with their company/);
});

test("a provider that is down is named, and signs nobody in", async (t) => {
  const down = await startCompany();
  down.isDown = true;
  const { origin } = await serveFor(down, PEOPLE + STAFF);

  const response = await (await cookieJar(t)).get(`${origin}/sign-in/company`);

  await assertRefused(response, /identity provider cannot be used/, 503);
});

test("the log of refused sign-ins has no code, token or secret", () => {
  const log = forTokens.log() + forAnswers.log();

  assert(company.secrets.length > 1);
  assert.deepEqual(
    company.secrets.filter((secret) => log.includes(secret)),
    [],
  );
});
