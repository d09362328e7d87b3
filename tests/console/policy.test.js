import assert from "node:assert/strict";
import { copyFileSync } from "node:fs";
import { join } from "node:path";
import test from "node:test";
import { eventually } from "../support/launcher.js";
import { button, decline, download, failure, field, heading, person } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const SMALL = `
[[rules]]
id = "small"
tools = ["refund"]
when = "args.amount <= 20"
then = "allow"
`;

/** Opens the policy of a new server, as a person with `role`. */
async function atPolicy(t, role) {
  const server = await serve();
  const page = await person(t, server, "ann", role);
  await page.goto("/policy");
  const source = field(page, "Edit this version");
  const active = await source.inputValue();
  async function tryWith(rule) {
    await source.fill(active + rule);
    await button(page, "Try the draft").click();
  }
  return { server, page, tryWith };
}

test("a draft shows what it would have changed, and a reviewer cannot activate it", async (t) => {
  const { server, page, tryWith } = await atPolicy(t, "reviewer");
  const small = await server.propose("refund", { amount: 5 });
  await server.propose("refund", { amount: 500 });

  await tryWith("");
  await page.getByText("0 of 2 verdicts would have differed").waitFor();

  await tryWith(SMALL);
  await page.getByText("1 of 2 verdicts would have differed").waitFor();
  const changed = page.getByRole("listitem").filter({ has: page.locator(`[href$="${small.id}"]`) });
  assert.match(await changed.textContent(), /review to allow/);
  assert.equal(await button(page, "Activate this draft").count(), 0);
  assert.equal((await server.api("/v1/policy")).version, 1);
});

test("a draft's mistakes are named, and no earlier result stays", async (t) => {
  const { page, tryWith } = await atPolicy(t, "admin");
  await tryWith(SMALL);
  await button(page, "Activate this draft").waitFor();

  await tryWith(SMALL.replace("allow", "perhaps"));
  assert.match(await failure(page), /perhaps/);
  assert.equal(await page.locator("#replay").textContent(), "");

  await tryWith(SMALL.replace("refund", "refnud"));
  await page.locator("#replay, [role=alert]").getByText("refnud").waitFor();
});

test("an admin activates a draft, and is told that the file differs until it has the draft", async (t) => {
  const { server, page, tryWith } = await atPolicy(t, "admin");
  const notice = page.getByText("The server's config file has another policy");
  assert.equal(await notice.count(), 0);
  await tryWith(SMALL);
  assert.match(await decline(button(page, "Activate this draft")), /Replace policy version 1/);
  assert.equal((await server.api("/v1/policy")).version, 1);

  await button(page, "Activate this draft").click();

  await heading(page, "Policy, version 2 active").waitFor();
  await notice.waitFor();
  assert.equal((await server.propose("refund", { amount: 5 })).state, "allowed");

  await page.waitForLoadState();
  copyFileSync(await download(button(page, "Download it")), join(server.folder, "wardkey.toml"));
  await eventually("the notice to go", async () => {
    await page.reload();
    return (await notice.count()) === 0;
  });
  assert.equal((await server.api("/v1/policy")).version, 2);
});
