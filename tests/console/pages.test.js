import assert from "node:assert/strict";
import test from "node:test";
import { eventually } from "../support/launcher.js";
import { button, failure, heading, person } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const server = await serve();

test("the search finds an action by a whole value of its arguments, in any case", async (t) => {
  const page = await person(t, server, "ann");
  const wanted = await server.propose("refund", { order: "A-1042" });
  await server.propose("refund", { order: "A-1043" });
  await page.goto("/actions");
  async function search(word) {
    await page.getByRole("searchbox").fill(word);
    await Promise.all([page.waitForEvent("load"), button(page, "Search").click()]);
  }
  const found = page.getByRole("table").getByRole("link");

  // The index follows the ledger.
  await eventually("the index", async () => {
    await search("a-1042");
    return (await page.getByText("The search has yet to take in").count()) === 0;
  });
  assert.equal(await found.count(), 1);
  assert.equal(await found.getAttribute("href"), `/actions/${wanted.id}`);

  await search("1042");
  await heading(page, "No action matches").waitFor();
});

test("a reviewer halts every call, and only an admin lifts the halt", async (t) => {
  const { propose, ...own } = await serve();
  const [reviewer, admin] = [await person(t, own, "bo"), await person(t, own, "cy", "admin")];
  const lookUp = async () => (await propose("look_up_order", { order: "A-1" })).state;
  assert.equal(await lookUp(), "allowed");

  await reviewer.goto("/overview");
  await reviewer.getByRole("textbox", { name: "Reason" }).fill("odd refunds");
  await button(reviewer, "Halt now").click();
  await heading(reviewer, "Halt halted").waitFor();
  await reviewer.waitForLoadState();
  assert.equal(await lookUp(), "denied");
  assert.equal(await button(reviewer, "Lift").count(), 0);

  await admin.reload();
  await admin.getByText("Every call of every agent is denied.").waitFor();
  await admin.goto("/overview");
  await button(admin, "Lift").click();
  await heading(admin, "Halt off").waitFor();
  assert.equal(await lookUp(), "allowed");
});

test("a draft shows what it would have changed, and is not activated", async (t) => {
  const own = await serve();
  const page = await person(t, own, "di");
  const small = await own.propose("refund", { amount: 5 });
  await own.propose("refund", { amount: 500 });
  await page.goto("/policy");
  const source = page.getByRole("textbox", { name: "Edit this version" });
  const active = await source.inputValue();

  await button(page, "Try the draft").click();
  await page.getByText("0 of 2 verdicts would have differed").waitFor();

  const rule = 'id = "small"\ntools = ["refund"]\nwhen = "args.amount <= 20"\nthen = "allow"';
  await source.fill(`${active}\n[[rules]]\n${rule}\n`);
  await button(page, "Try the draft").click();
  await page.getByText("1 of 2 verdicts would have differed").waitFor();
  const changed = page.getByRole("listitem").filter({ has: page.locator(`[href$="${small.id}"]`) });
  assert.match(await changed.textContent(), /review to allow/);

  await source.fill(`${active}\n[[rules]]\n${rule.replace("allow", "perhaps")}\n`);
  await button(page, "Try the draft").click();
  assert.match(await failure(page), /perhaps/);
  assert.equal((await own.api("/v1/policy")).version, 1);
});

test("the playground shows what a pipeline does to a message and a reply", async (t) => {
  const page = await person(t, server, "ed");
  await page.goto("/pipelines");
  await page.getByRole("textbox", { name: "The user says" }).fill("I am jo@example.com <b>hi</b>");
  await page.getByRole("textbox", { name: "The model replies" }).fill("Ask al@example.com today");

  await button(page, "Send it through").click();

  const effects = page.locator("#effects");
  await effects.getByText("Nothing was blocked").waitFor();
  const said = await effects.getByRole("paragraph").allTextContents();
  assert.deepEqual(
    said.map((words) => words.replace(/\[EMAIL_\w+\]/, "[EMAIL]")),
    ["I am [EMAIL] <b>hi</b>", "Ask al@example.com today", "Ask [EMAIL] today"],
  );
  assert.equal(await effects.getByText("changed", { exact: true }).count(), 2);
});
