import assert from "node:assert/strict";
import test from "node:test";
import { button, person } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

const server = await serve();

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
