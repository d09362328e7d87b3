import assert from "node:assert/strict";
import test from "node:test";
import { accept, button, heading } from "./support/browser.js";
import { demo } from "./support/wardkey.js";

const server = await demo();

test("the demo has something to do on each page", async (t) => {
  const page = await accept(t, server, server.firstLink, "ann");
  const link = (name) => page.getByRole("link", { name, exact: true });

  await t.test("an approved call is run by its agent", async () => {
    await page.getByText("This came from untrusted text").waitFor();
    const held = page
      .getByRole("article")
      .filter({ hasText: "A-1042" })
      .filter({ hasText: "torn seam" });
    const id = await held.getAttribute("id");
    await button(held, "Approve").click();
    await server.waitForOutput("the refund", "stdout", new RegExp(`it ran once: (${id})`));
    await page.goto(`/actions/${id}`);
    await page.locator(`a[href^="/runs/"]`).click();
    await page.getByRole("rowheader", { name: "moderation" }).waitFor();
  });

  await t.test("a failed write is reconciled", async () => {
    await page.goto("/unsettled");
    await page
      .getByRole("textbox", { name: "How you know" })
      .fill("It is not in the provider's log");
    await button(page, "It had no effect").click();
    await page.getByRole("main").getByText("It had no effect, says ann.").waitFor();
    await page.reload();
    await heading(page, "Nothing to reconcile").waitFor();
  });

  await t.test("a changed tool is accepted", async () => {
    await page.goto("/tools");
    assert.match(await page.locator("ins").textContent(), /card number/);
    await button(page, "Accept the change").click();
    await page.getByRole("cell", { name: "crm_add_note" }).waitFor();
    assert.equal(await button(page, "Accept the change").count(), 0);
  });

  await t.test("a voucher is undone", async () => {
    await page.goto("/actions?tool=create_voucher&state=returned");
    await link("create_voucher").last().click();
    await button(page, "Undo it").click();
    await link("Its undo").click();
    await heading(page, "cancel_voucher").waitFor();
    await page.getByText("returned", { exact: true }).waitFor();
  });

  await t.test("an invited auditor cannot approve, and is signed out when revoked", async (t) => {
    await page.goto("/keys");
    await page.getByRole("textbox", { name: "Name, for People" }).fill("bo");
    await page.getByRole("combobox", { name: "Role, for People" }).selectOption("auditor");
    await button(page, "Invite").click();
    const auditor = await accept(t, server, await page.locator("#invitation code").textContent());
    await auditor.getByRole("article").first().waitFor();
    assert.equal(await button(auditor, "Approve").count(), 0);

    await page.reload();
    await Promise.all([page.waitForEvent("load"), button(page, "Revoke bo").click()]);
    await auditor.reload();
    await heading(auditor, "Sign in").waitFor();
  });
});
