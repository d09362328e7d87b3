import assert from "node:assert/strict";
import test from "node:test";
import { accept, button, card, download, heading, link } from "./support/browser.js";
import { httpsProxy } from "./support/network.js";
import { serve } from "./support/wardkey.js";

// Chromium takes every name under `localhost` to be loopback, and Wardkey treats it as any host.
const proxy = await httpsProxy("wardkey.localhost");
const server = {
  ...(await serve({ publicUrl: proxy.url })),
  browserOptions: { ignoreHTTPSErrors: true },
};
proxy.target = server.url;

test("behind an HTTPS proxy, a person joins, signs in again and approves a call", async (t) => {
  assert.equal(new URL(server.firstLink).origin, proxy.url);
  const page = await accept(t, server, server.firstLink, "ada");
  const [cookie] = await page.context().cookies();
  assert.partialDeepStrictEqual(cookie, { domain: "wardkey.localhost", secure: true });

  const account = await page.goto("/account");
  assert.match(account.headers()["strict-transport-security"], /max-age/);
  await button(page, "Sign out").click();
  await button(page, "Sign in with a passkey").click();
  await heading(page, "ada").waitFor();

  await link(page, "Inbox").click();
  const action = await server.propose("refund", { order: "A-1" });
  await button(card(page, action), "Approve").click();
  await card(page, action).getByText("Approved by ada").waitFor();
  assert.equal((await action.claim()).granted, true);

  await link(card(page, action), "refund").click();
  const report = await server.verify(await download(link(page, "Download")));
  assert.partialDeepStrictEqual(report, { valid: true, action: action.id });
});
