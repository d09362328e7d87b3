import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { onFileEnd, PATIENCE_MS } from "../../support/launcher.js";

const executablePath =
  process.env.CHROMIUM ??
  process.env.PATH.split(delimiter)
    .map((folder) => join(folder, "chromium"))
    .find(existsSync);
assert(executablePath, "Install chromium, or set CHROMIUM to the path of one.");

const browser = await chromium.launch({
  executablePath,
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ],
});
onFileEnd(() => browser.close());

export const PHONE = { width: 390, height: 700 };

/** The pages whose person says no to the next question. */
const declining = new WeakSet();

/**
 * A page with its own cookies and authenticator, for the length of the test `t`.
 * The test fails if the page does anything that the console never should.
 * The `server` may have `browserOptions`, for Playwright's context, and `otherOrigins` that the page
 * may visit.
 */
export async function visitor(t, server) {
  const context = await browser.newContext({ baseURL: server.origin, ...server.browserOptions });
  context.setDefaultTimeout(PATIENCE_MS);
  const troubles = [];
  t.after(() => context.close());
  // A hook that throws skips those after it, so this one is added when all the others have been.
  t.after(() => t.after(() => assert.deepEqual(troubles, [])));

  await context.exposeFunction("reportViolation", (what) => troubles.push(`CSP: ${what}`));
  await context.addInitScript(() =>
    addEventListener("securitypolicyviolation", (event) =>
      reportViolation(`${event.violatedDirective} ${event.blockedURI} on ${event.documentURI}`),
    ),
  );
  context.on("weberror", (failure) => troubles.push(`script: ${failure.error()}`));
  const origins = [server.origin, ...(server.otherOrigins ?? [])];
  context.on("request", (request) => {
    if (!origins.includes(new URL(request.url()).origin))
      troubles.push(`request: ${request.url()}`);
  });
  context.on("dialog", (dialog) => {
    if (dialog.type() !== "confirm") troubles.push(`dialog: ${dialog.message()}`);
    return declining.delete(dialog.page()) ? dialog.dismiss() : dialog.accept();
  });

  const page = await context.newPage();
  const devtools = await context.newCDPSession(page);
  await devtools.send("WebAuthn.enable");
  await devtools.send("WebAuthn.addVirtualAuthenticator", {
    options: {
      protocol: "ctap2",
      transport: "internal",
      hasResidentKey: true,
      hasUserVerification: true,
      isUserVerified: true,
    },
  });
  return page;
}

export const button = (within, name) => within.getByRole("button", { name, exact: true });
export const heading = (within, name) => within.getByRole("heading", { name, exact: true });
export const link = (within, name) => within.getByRole("link", { name, exact: true });
export const field = (within, name) => within.getByRole("textbox", { name });
export const card = (page, { id }) => page.locator(`article[id="${id}"]`);

/** Waits for a form to tell a failure, and gives its words. */
export const failure = (within) =>
  within.getByRole("alert").filter({ hasText: /\S/ }).textContent();

/** Presses a button, says no to its question, and gives the question's words. */
export async function decline(target) {
  declining.add(target.page());
  const [question] = await Promise.all([target.page().waitForEvent("dialog"), target.click()]);
  return question.message();
}

/** Clicks, and waits for the page that this loads. */
export const follow = (target) => Promise.all([target.page().waitForEvent("load"), target.click()]);

/** Clicks a link, and gives the path of the file that it downloads. */
export async function download(target) {
  const [file] = await Promise.all([target.page().waitForEvent("download"), target.click()]);
  return file.path();
}

/** Double-clicks with a pointer that stays still, and waits for `between` before the second click. */
export async function doubleClick(target, between) {
  const { mouse } = target.page();
  await target.click();
  await between();
  await mouse.down({ clickCount: 2 });
  await mouse.up({ clickCount: 2 });
}

/** Collects the path of each form that the page posts from now on. */
export function postsOf(page) {
  const paths = [];
  page.on("request", (request) => {
    if (request.method() === "POST") paths.push(new URL(request.url()).pathname);
  });
  return paths;
}

/** Waits until the page has asked what is new, and has acted on the answer. */
export async function nextRefresh(page) {
  await page.waitForRequest("/pulse");
  await page.waitForRequest("/pulse");
}

/** Uses an invitation, and gives the page at its inbox. Only the first link needs a `name`. */
export async function accept(t, server, invitation, name) {
  const page = await visitor(t, server);
  await page.goto(invitation);
  if (name) await page.getByRole("textbox", { name: "Your name" }).fill(name);
  await button(page, "Create a passkey").click();
  await heading(page, "Inbox").waitFor();
  await page.waitForLoadState();
  return page;
}

export const person = async (t, server, name, role) =>
  accept(t, server, await server.invite(name, role));
