import assert from "node:assert/strict";
import test from "node:test";
import { button, card, heading, person } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const server = await serve();

/** Every element or attribute that this could make is marked `data-planted`. */
const markup = (place) =>
  `${place}"' data-planted="1"></bdi></q></textarea></article>` +
  "<script data-planted>alert(1)</script><img data-planted src=x onerror=alert(2)>&amp;";

async function assertText(page, within, ...texts) {
  const shown = await within.textContent();
  for (const text of texts) assert(shown.includes(text), `${text} is not in: ${shown}`);
  assert.equal(await page.locator("[data-planted]").count(), 0);
}

test("markup in a call and in a reason stays text", async (t) => {
  const page = await person(t, server, "ann");
  const [key, value, inner, item, session, user, run, context, reason] =
    "key value inner item session user run context reason".split(" ").map(markup);
  const action = await server.propose(
    "refund",
    { [key]: value, nested: { [inner]: [item] } },
    { session, end_user: user, run, context: { note: context } },
  );
  const held = card(page, action);
  const call = [key, value, inner, item, user, context];

  // A card comes in three ways: by the live inbox, with the page, and as the answer to a review.
  await assertText(page, held, ...call);
  await page.reload();
  await assertText(page, held, ...call);
  await held.getByRole("textbox", { name: "Reason" }).fill(reason);
  await button(held, "Approve").click();
  await held.getByText("Approved by ann").waitFor();
  await assertText(page, held, ...call, reason);

  const main = page.getByRole("main");
  await page.goto(`/actions/${action.id}`);
  await assertText(page, main, ...call, reason, session, run);

  await page.getByRole("link", { name: run }).click();
  await page.waitForURL("/runs/*");
  await assertText(page, main, run);
  await page.goto("/runs");
  await assertText(page, main);

  await page.goto(`/actions/${action.id}`);
  await page.getByRole("link", { name: session }).click();
  await page.waitForURL(/\/actions\?.*session=/);
  assert.equal(await page.getByRole("textbox", { name: "Session" }).inputValue(), session);
  await assertText(page, main);
});

test("markup in the list's preview of the arguments stays text", async (t) => {
  const page = await person(t, server, "bo");
  const [inKey, inValue] = ["</bdi><script data-planted>", "<img data-planted src=x>"];
  await server.propose("refund", { [inKey]: 1 });
  await server.propose("refund", { a: inValue });

  await page.goto("/actions");
  await assertText(page, page.getByRole("table"), inKey, inValue);
});

test("invisible and direction-changing characters are spelled out", async (t) => {
  const page = await person(t, server, "cy");
  const action = await server.propose(
    "refund",
    { "t\u200bo": "a\u202eb\u2066c\u{e0041}d\u00a0e" },
    { session: "s\u200f1", end_user: "u\u202d1" },
  );
  const inCall = ["tU+200Bo", "aU+202EbU+2066cU+E0041dU+00A0e"];
  async function assertSpelled(...texts) {
    await assertText(page, page.getByRole("main"), ...texts);
    assert.doesNotMatch(await page.locator("body").textContent(), /[\p{Cf}\u00a0]/u);
  }

  const held = card(page, action);
  await held.getByRole("textbox", { name: "Reason" }).fill("no\u202epe");
  await button(held, "Reject").click();
  await held.getByText("Rejected by cy").waitFor();
  await assertSpelled(...inCall, "uU+202D1", "noU+202Epe");

  await page.goto("/actions");
  await assertSpelled(...inCall);
  await page.goto(`/actions/${action.id}`);
  await assertSpelled(...inCall, "uU+202D1", "sU+200F1", "noU+202Epe");
});

test("ordinary writing in any language has no character spelled out", async (t) => {
  const texts = {
    persian: "می\u200cخواهم",
    japanese: "山田\u3000太郎",
    french: "Merci\u202f! 1\u00a0000\u00a0€",
    emoji: "👩\u200d👩\u200d👧 ❤\ufe0f",
    windows: "one\r\ntwo",
  };
  const action = await server.propose("refund", texts);
  const page = await person(t, server, "ed");

  await assertText(page, card(page, action), texts.persian, texts.french, texts.emoji);
  assert.doesNotMatch(await card(page, action).textContent(), /U\+/);
});

test("a mistyped address gets a page that leads back", async (t) => {
  const page = await person(t, server, "flo");
  for (const path of ["/action", "/actions/none/more", "/runs/none"]) {
    assert.equal((await page.goto(path)).status(), 404, path);
    await heading(page, "Not found").waitFor();
    await page.getByRole("link", { name: "Go to the inbox" }).waitFor();
  }
});

test("every page loads within its content security policy, and from its own origin", async (t) => {
  const page = await person(t, server, "di", "admin");
  await server.propose("refund", { [markup("key")]: markup("value") }, { run: markup("run") });
  const titles = {
    "/": "Inbox",
    "/unsettled": "Inbox",
    "/tools": "Inbox",
    "/actions": "Actions",
    "/runs": "Runs",
    "/pipelines": "Pipelines",
    "/policy": "Policy, version 1 active",
    "/overview": "Overview",
    "/keys": "Keys",
    "/account": "di",
    "/sign-in": "Sign in",
  };
  for (const [path, title] of Object.entries(titles)) {
    assert.equal((await page.goto(path)).status(), 200, path);
    await heading(page, title).waitFor();
    await assertText(page, page.getByRole("main"));
  }

  const refusal = await page.goto(`/actions?state=${encodeURIComponent(markup("state"))}`);
  assert.equal(refusal.status(), 400);
  await assertText(page, page.getByRole("main"), "That did not work");
});
