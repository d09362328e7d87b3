import assert from "node:assert/strict";
import { appendFileSync } from "node:fs";
import { join } from "node:path";
import test from "node:test";
import { eventually } from "../support/launcher.js";
import { button, card, heading, person } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const server = await serve();
appendFileSync(join(server.folder, "wardkey.toml"), "\n[loopgrid]\nenabled = true\n");
await eventually("the door to open", async () => (await fetch(`${server.url}/health`)).ok);

async function hold(action, more) {
  const { decision_id: id } = await server.api("/api/v1/decisions", {
    decision_type: "refund",
    agent: { id: "support" },
    proposed_action: action,
    ...more,
  });
  const append = (event_type, payload) =>
    server.api(`/api/v1/decisions/${id}/events`, { event_type, payload });
  await append("policy_evaluated", { decision: "human_approval_required", reason: "over_20" });
  return { id, append };
}

test("a LoopGrid decision appears in the inbox, and runs once a passkey approves it", async (t) => {
  const page = await person(t, server, "ann");
  const decision = await hold({ tool: "<b>refund</b>", amount: 50 });
  const shown = card(page, decision);
  await heading(shown, "<b>refund</b>").waitFor();
  assert.match(await page.locator("[data-count=held]").textContent(), /^1 /);
  await assert.rejects(decision.append("tool_requested"), /approval_required/);

  await button(shown, "Approve").click();
  await shown.getByText("Approved by ann", { exact: true }).waitFor();
  await decision.append("tool_requested");

  await page.getByRole("link", { name: "Decisions" }).click();
  await page.getByRole("link", { name: "<b>refund</b>" }).click();
  const downloading = page.waitForEvent("download");
  await page.getByRole("link", { name: "Download" }).click();
  const report = await server.cli("verify", await (await downloading).path());
  assert.match(report, /The server asserts that ann answered in its console/);
});

test("a decision whose action is hidden says so, and can be rejected", async (t) => {
  const decision = await hold({ amount: 50 }, { privacy_mode: "proof_only" });
  const page = await person(t, server, "bo");
  await card(page, decision).getByText("its action cannot be shown").waitFor();

  await button(card(page, decision), "Reject").click();
  await card(page, decision).getByText("Rejected by bo").waitFor();
  await assert.rejects(decision.append("human_approved"), /review_already_recorded/);
});

test("the inbox shows an answer that the host gave as the host's", async (t) => {
  const decision = await hold({ amount: 60 });
  const page = await person(t, server, "cy");
  await server.api(`/api/v1/decisions/${decision.id}/review`, {
    action: "approve",
    reviewer: "di",
  });
  await card(page, decision).getByText("Approved by di, says its host").waitFor();
});

test("a cookie alone approves no decision, and an auditor answers none", async (t) => {
  const decision = await hold({ amount: 70 });
  const answer = async (page, word) =>
    page.evaluate(
      async ([id, answer]) => {
        const headers = {
          "content-type": "application/json",
          "x-wardkey-csrf": document.body.dataset.csrf,
        };
        const body = JSON.stringify({ answer, reason: "" });
        return (await fetch(`/decisions/${id}/review`, { method: "POST", headers, body })).ok;
      },
      [decision.id, word],
    );
  assert.equal(await answer(await person(t, server, "ed"), "approve"), false);
  assert.equal(await answer(await person(t, server, "flo", "auditor"), "reject"), false);
  assert.equal((await server.api("/api/v1/reviews"))[0].decision_id, decision.id);
});
