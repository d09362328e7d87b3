import assert from "node:assert/strict";
import test from "node:test";
import { listen } from "../support/launcher.js";
import { button, card, decline, follow, person } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const cancelled = [];
const shop = await listen((request, response) => {
  const code = request.url.slice(1);
  cancelled.push(code);
  response.writeHead(code === "BROKEN" ? 500 : 200).end("{}");
});
const VOUCHERS = `
[http_tools.cancel_voucher]
description = "Cancels a voucher."
method = "POST"
url = "${shop}/{code}"

[tools.cancel_voucher]

[tools.create_voucher]
undo = { tool = "cancel_voucher", args = { code = "args.code" } }

[[rules]]
id = "no-free-vouchers"
tools = ["create_voucher"]
when = "args.code == 'FREE'"
then = "deny"
`;
const server = await serve({ edit: (config) => config + VOUCHERS });
const create = (code) => server.perform("create_voucher", { code }, { status: "returned" });

/** Asks for the undo of the page's action, which somebody else then approves. */
async function haveUndoApproved(page) {
  await follow(button(page, "Undo it"));
  await page.getByText("Its undo waits for a reviewer").waitFor();
  const [undo] = await server.listActions({ state: "pending", tool: "cancel_voucher" });
  await server.review(undo.id, "approve");
  await page.reload();
}

test("a held undo says whose turn it is, and runs once", async (t) => {
  const action = await create("V-1");
  const [ann, bo] = [await person(t, server, "ann"), await person(t, server, "bo")];
  await ann.goto(`/actions/${action.id}`);
  assert.match(await decline(button(ann, "Undo it")), /create_voucher.*V-1/);
  await haveUndoApproved(ann);

  await bo.goto(`/actions/${action.id}`);
  await bo.getByText("Only ann, who proposed it, can run it").waitFor();
  assert.equal(await bo.getByRole("button", { name: /undo/i }).count(), 0);

  await button(ann, "Run the approved undo").click();
  await ann.getByText("Its undo has run").waitFor();
  assert.deepEqual(cancelled, ["V-1"]);
});

test("an undo that failed says what to do, and offers no button", async (t) => {
  const action = await create("BROKEN");
  const page = await person(t, server, "cy");
  await page.goto(`/actions/${action.id}`);
  await haveUndoApproved(page);

  await button(page, "Run the approved undo").click();

  await page.getByText("Its undo failed, and may still have taken effect").waitFor();
  assert.equal(await page.getByRole("button", { name: /undo/i }).count(), 0);
});

test("a denied or an erased action is not said to be undoable", async (t) => {
  const held = await server.propose("create_voucher", { code: "V-2" });
  const denied = await server.propose("create_voucher", { code: "FREE" });
  const erased = await create("V-3");
  await server.api(`/v1/actions/${erased.id}/erase`, {});
  const page = await person(t, server, "di");
  await card(page, held).getByText("can be undone").waitFor();

  for (const { id } of [denied, erased]) {
    await page.goto(`/actions/${id}`);
    assert.doesNotMatch(await page.getByRole("main").textContent(), /can be undone|Undo it/i);
  }
  await page.getByText("It cannot be undone").waitFor();
});
