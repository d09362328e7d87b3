import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { eventually } from "../support/launcher.js";
import { button, decline, download, follow, heading, link, person } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const server = await serve();
const forKim = await server.propose("refund", { order: "K-1" }, { end_user: "kim" });
const alsoForKim = await server.propose("refund", { order: "K-2" }, { end_user: "kim" });
const forLee = await server.propose("refund", { order: "L-1" }, { end_user: "lee" });
for (const { id } of [forKim, forLee]) await server.review(id, "approve");

/** Searches the actions with these `fields`, by their labels, and gives the ids that are listed. */
async function search(page, fields) {
  await page.goto("/actions");
  await page.getByText("Filters", { exact: true }).click();
  for (const [label, value] of Object.entries(fields)) {
    await page.getByLabel(label, { exact: true }).fill(value);
  }
  // The index follows the ledger.
  await eventually("the index", async () => {
    await follow(button(page, "Search"));
    return (await page.getByText("has yet to take in").count()) === 0;
  });
  const links = page.getByRole("table").getByRole("link");
  return links.evaluateAll((all) => all.map(({ href }) => href.split("/").at(-1)));
}

test("the search finds an action by a whole value of its arguments, in any case", async (t) => {
  const page = await person(t, server, "ann");
  const wanted = await server.propose("refund", { order: "A-1042" });
  await server.propose("refund", { order: "A-1043" });

  assert.deepEqual(await search(page, { Search: "a-1042" }), [wanted.id]);

  await search(page, { Search: "1042" });
  await heading(page, "No action matches").waitFor();
});

test("the search finds a ninth argument, and says what it does not cover", async (t) => {
  const page = await person(t, server, "bo");
  const earlier = Object.fromEntries([..."abcdefgh"].map((name) => [name, `the ${name}`]));
  const wanted = await server.propose("refund", { ...earlier, order: "N-9" });

  assert.deepEqual(await search(page, { Search: "N-9" }), [wanted.id]);
  await page.getByText("It does not cover longer texts").waitFor();
});

test("actions are filtered by end user and reviewer, and a row names both", async (t) => {
  const page = await person(t, server, "cy");

  assert.deepEqual(await search(page, { "End user": "kim" }), [alsoForKim.id, forKim.id]);
  assert.deepEqual(await search(page, { Reviewer: "desk" }), [forLee.id, forKim.id]);
  assert.deepEqual(await search(page, { "End user": "kim", Reviewer: "desk" }), [forKim.id]);
  assert.match(await page.getByRole("row").last().textContent(), /for kim.*Approved by desk/);
});

// At any hour, one of these has another date than UTC.
for (const timezoneId of ["Pacific/Kiritimati", "Pacific/Pago_Pago"]) {
  test(`actions are filtered by the reader's days in ${timezoneId}`, async (t) => {
    const page = await person(t, { ...server, browserOptions: { timezoneId } }, "di");
    const [before, day, after] = [-1, 0, 1].map((days) =>
      new Date(Date.parse(forLee.created_at) + days * 86_400_000).toLocaleDateString("sv", {
        timeZone: timezoneId,
      }),
    );
    const between = (first, last) =>
      search(page, { "End user": "lee", "First day": first, "Last day": last });

    assert.deepEqual(await between(day, day), [forLee.id]);
    assert.deepEqual(await between("", before), []);
    assert.deepEqual(await between(after, ""), []);
  });
}

test("the bundle and the CSV of a search have its actions and no others", async (t) => {
  const page = await person(t, server, "ed", "auditor");
  await search(page, { "End user": "kim" });
  const named = (text) => [forKim, alsoForKim, forLee].map(({ id }) => text.includes(id));

  const report = await server.verify(await download(link(page, "Download the evidence")));
  const csv = readFileSync(await download(link(page, "Download as CSV")), "utf8");

  assert.equal(report.valid, true);
  assert.deepEqual(named(JSON.stringify(report)), [true, true, false]);
  assert.deepEqual(named(csv), [true, true, false]);
});

test("erasing an end user asks first, names them, and leaves the others", async (t) => {
  const action = await server.propose("refund", { order: "M-1" }, { end_user: "max" });
  const page = await person(t, server, "flo", "admin");
  await search(page, { "End user": "max" });
  assert.match(await decline(button(page, "Erase for good")), /the end user max/);
  assert.deepEqual((await action.now()).arguments, { order: "M-1" });

  await button(page, "Erase for good").click();

  await page.getByText("M-1").waitFor({ state: "detached" });
  assert.match(await page.locator("#erased").textContent(), /Actions: 1,/);
  assert.equal((await action.now()).erased, true);
  assert.deepEqual((await forLee.now()).arguments, { order: "L-1" });
});
