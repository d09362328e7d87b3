import assert from "node:assert/strict";
import test from "node:test";
import { button, card, download, link, PHONE } from "../console/support/browser.js";
import { employee, PEOPLE, serveFor, startCompany } from "./support/provider.js";

const company = await startCompany();
const server = await serveFor(
  company,
  `${PEOPLE}
[identity.people.groups]
support = { role = "reviewer", agents = ["support"] }
payroll = { role = "reviewer", agents = ["payroll"] }
support-audit = { role = "auditor", agents = ["support"] }
it = { role = "admin" }

[agents.support]
[agents.payroll]
`,
);

const payrollKey = await server.newKey("payroll", "agent");
const asPayroll = (path, body) => server.api(path, body, payrollKey);
const salary = { session: "salaries", tool: "refund", end_user: "salaried-sam" };
const hidden = await asPayroll("/v1/actions", { ...salary, arguments: { order: "salary-1" } });
const failed = await asPayroll("/v1/actions", {
  ...salary,
  tool: "send_email",
  arguments: { to: "salary@example.com" },
  claim: "a-claim-of-some-length",
});
await asPayroll(`/v1/actions/${failed.id}/result`, {
  claim: "a-claim-of-some-length",
  status: "failed",
});
await server.api("/v1/halts", { agent: "payroll", reason: "salary run" });
const held = await server.propose("refund", { order: "S-1" });
const unsettled = await server.failedRefund({ order: "S-2" });
const OF_PAYROLL = new RegExp(`payroll|salar|${hidden.id}|${failed.id}`);

/** The console's pages that the page links to. */
const linksOf = (page) =>
  page
    .locator('a[href^="/"]:not([download])')
    .evaluateAll((links) => links.map(({ pathname, search }) => pathname + search));

for (const [role, group] of [
  ["reviewer", "support"],
  ["auditor", "support-audit"],
]) {
  test(`each link of a limited ${role} works, fits a phone and shows no other agent`, async (t) => {
    const page = await employee(t, server, role, [group]);
    await page.setViewportSize(PHONE);
    const paths = new Set(["/"]);
    const faults = [];

    for (const path of paths) {
      const response = await page.request.get(path);
      if (!response.ok()) faults.push(`${path} gives ${response.status()}`);
      if (OF_PAYROLL.test(await response.text())) faults.push(`${path} shows another agent`);
      if (!response.ok() || !response.headers()["content-type"].includes("html")) continue;
      await page.goto(path);
      const width = await page.evaluate(() => document.documentElement.scrollWidth);
      if (width > PHONE.width) faults.push(`${path} is ${width} px wide`);
      for (const found of await linksOf(page)) paths.add(found);
    }

    assert.deepEqual(faults, []);
    for (const path of ["/runs", "/overview", `/actions/${held.id}`, `/actions/${unsettled.id}`]) {
      assert(paths.has(path), path);
    }
  });

  test(`a limited ${role} finds no other agent by typing an address`, async (t) => {
    const page = await employee(t, server, `typing-${role}`, [group]);
    const { runs } = await server.api("/v1/runs?agent=payroll");
    const action = `/actions/${hidden.id}`;
    await page.goto(`/actions/${held.id}`);
    const evidence = (await link(page, "Download").getAttribute("href")).replace(
      held.id,
      hidden.id,
    );

    for (const path of [action, `${action}/card`, evidence, `/runs/${runs[0].id}`]) {
      assert.equal((await page.request.get(path)).status(), 404, path);
    }
    for (const path of ["/policy", "/pipelines", "/keys", "/decisions", "/tools", "/pulse"]) {
      const response = await page.request.get(path);
      assert(response.status() < 500, path);
      assert.doesNotMatch(await response.text(), OF_PAYROLL, path);
    }
    for (const list of ["/actions", "/actions.csv", "/runs"]) {
      for (const query of ["agent=payroll", "end_user=salaried-sam", "q=salary-1"]) {
        const text = await (await page.request.get(`${list}?${query}`)).text();
        assert.doesNotMatch(text, new RegExp(`${hidden.id}|${runs[0].id}`), `${list}?${query}`);
      }
    }
  });
}

test("a limited reviewer's bundle and CSV have their agent alone", async (t) => {
  const page = await employee(t, server, "ann", ["support"]);
  await page.goto("/actions?agent=support");

  const report = await server.verify(await download(link(page, "Download the evidence")));
  const csv = await (await page.request.get("/actions.csv")).text();

  assert.equal(report.valid, true);
  for (const text of [JSON.stringify(report), csv]) {
    assert(text.includes(held.id));
    assert.doesNotMatch(text, OF_PAYROLL);
  }
});

test("two limited groups give the agents of both", async (t) => {
  const page = await employee(t, server, "bo", ["support", "payroll"]);

  assert.deepEqual([await card(page, held).count(), await card(page, hidden).count()], [1, 1]);
});

test("a limited reviewer approves and halts for their agent, and for no other", async (t) => {
  const page = await employee(t, server, "cy", ["support"]);
  const csrf = await page.locator("body").getAttribute("data-csrf");
  const headers = { origin: server.origin, "x-wardkey-csrf": csrf };
  const post = async (path, data) => (await page.request.post(path, { headers, data })).status();
  const rejection = { answer: "reject", digest: hidden.digest, reason: "" };

  assert.equal(await post(`/actions/${hidden.id}/review`, rejection), 404);
  assert.equal(await post("/halts", { agent: "", reason: "" }), 403);

  await button(card(page, held), "Approve").click();
  await card(page, held).getByText("Approved by cy@example.com").waitFor();
  await page.goto("/overview");
  await button(page, "Halt now").click();
  await page.locator("#halts").getByText("halted", { exact: true }).waitFor();
  const { halts } = await server.api("/v1/halts");
  assert.deepEqual(halts.map(({ agent }) => agent).sort(), ["payroll", "support"]);
});
