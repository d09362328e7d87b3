import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { button, visitor } from "../../tests/console/support/browser.js";
import {
  BINARY,
  eventually,
  newFolder,
  readConfig,
  startProcess,
  startServer,
} from "../../tests/support/launcher.js";

const PORT = await unusedPort();
const origin = `http://127.0.0.1:${PORT}`;
const NOTICE_SECRET = `whsec_${randomBytes(32).toString("base64")}`;
const CHAT_DATA = newFolder();
const wardkey = await startServer({
  config: readConfig(join(import.meta.dirname, "wardkey.toml")),
  env: { NOTICE_URL: `${origin}/notices`, NOTICE_SECRET },
});
const WARDKEY_KEY = await wardkey.newKey("support", "agent");
const chatEnv = { PORT, CHAT_DATA, NOTICE_SECRET, WARDKEY_URL: wardkey.url, WARDKEY_KEY };
let chatServer = await start("server.ts", chatEnv);

async function unusedPort() {
  const listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const { port } = listener.address();
  await once(listener.close(), "close");
  return port;
}

/** Runs a script with no provider's key, and waits until its chat listens. */
async function start(script, env) {
  const child = startProcess(process.execPath, [join(import.meta.dirname, script)], {
    env,
    stdio: ["ignore", "pipe", "inherit"],
  });
  let output = "";
  child.stdout.on("data", (text) => {
    output += text;
  });
  await eventually("the chat", () => {
    assert.equal(child.exitCode, null);
    return output.includes("The chat is at");
  });
  return { output, stop: (signal) => child.kill(signal) && once(child, "exit") };
}

async function customer(t, at = origin) {
  const page = await visitor(t, { origin: at });
  await page.goto("/");
  const [{ value: chat }] = await page.context().cookies();
  const log = page.getByRole("log");

  async function actions() {
    const listed = await wardkey.listActions();
    const all = await Promise.all(listed.map(({ id }) => wardkey.getAction(id)));
    return all.filter(({ session, tool }) => session === chat && tool === "refund");
  }

  return {
    page,
    log,
    actions,
    states: async () => (await actions()).map(({ state }) => state),
    sees: (text) => log.getByText(text).waitFor(),
    async says(text) {
      await page.getByRole("textbox", { name: "Your message" }).fill(text);
      await Promise.all([page.waitForResponse("**/messages"), button(page, "Send").click()]);
    },
    /** The amounts that the tool really paid in this chat. */
    async paid() {
      const file = join(CHAT_DATA, "refunds.jsonl");
      const lines = existsSync(file) ? readFileSync(file, "utf8").trim().split("\n") : [];
      const ids = (await actions()).map(({ id }) => id);
      const payments = lines.map((line) => JSON.parse(line));
      return payments
        .filter((paid) => ids.includes(paid.idempotencyKey))
        .map(({ amount }) => amount);
    },
  };
}

async function waitingCustomer(t) {
  const ada = await customer(t);
  await ada.says("My lamp came broken. Please refund it.");
  await ada.sees("Waiting for our team");
  const [action] = await ada.actions();
  return [ada, action];
}

test("the customer confirms a small refund, which is paid once", async (t) => {
  const ada = await customer(t);
  await button(ada.page, "Refund my mug").click();
  await ada.sees("$18.00");
  assert.deepEqual(await ada.paid(), []);
  await ada.says("Any update?");
  await ada.sees("waiting for you to confirm");
  await button(ada.page, "Confirm").click();
  await ada.sees("I’ve refunded $18 for order A-1001");
  assert.equal((await ada.actions())[0].review.asked_by, "host");

  await ada.says("Refund my mug again");
  await ada.sees("didn’t go through");
  assert.deepEqual(await ada.paid(), [18]);
});

test("a customer who asks twice sees one question, and is paid once", async (t) => {
  const ada = await customer(t);
  await ada.says("Refund my mug");
  await ada.says("Refund my mug, please");
  await ada.sees("Refund my mug, please");
  await button(ada.page, "Confirm").click();
  await ada.sees("I’ve refunded $18 for order A-1001");
  assert.equal(await ada.log.getByText("$18.00").count(), 1);
  assert.deepEqual(await ada.paid(), [18]);
});

test("the customer declines one refund and withdraws another", async (t) => {
  const [ada] = await waitingCustomer(t);
  await ada.says("Refund my mug");
  await button(ada.page, "No, thanks").click();
  await ada.sees("I won’t make that refund");
  await button(ada.page, "Withdraw").click();
  await ada.log.getByText("Not completed").nth(1).waitFor();
  assert.deepEqual(await ada.states(), ["cancelled", "rejected"]);
  assert.deepEqual(await ada.paid(), []);
});

test("a waiting refund is reported truly, and its approval arrives by itself", async (t) => {
  const [ada, action] = await waitingCustomer(t);
  const bo = await customer(t);
  await bo.says("Any update?");
  await bo.sees("Nothing of yours is waiting");
  await ada.says("Any update?");
  await ada.sees("still with our team");
  assert.deepEqual(await ada.paid(), []);

  await wardkey.review(action.id, "approve");
  await ada.sees("I’ve refunded $80 for order A-1002");
  await ada.sees(/^Refunded$/);
  await ada.says("Any update?");
  await ada.sees("Nothing of yours is waiting");
  assert.deepEqual(await ada.paid(), [80]);
  assert.doesNotMatch(await bo.log.textContent(), /A-1002/);
});

test("a rejection arrives with the reviewer's message, and without their private note", async (t) => {
  const [ada, { id, digest }] = await waitingCustomer(t);
  const message = "Please send a <b>photo</b> first.";
  const review = { decision: "reject", digest, message, reason: "Third claim this month" };
  await wardkey.api(`/v1/actions/${id}/review`, review);
  await ada.sees(message);
  await ada.sees("Not completed");
  assert.doesNotMatch(await ada.log.textContent(), /Third claim/);
  assert.deepEqual(await ada.paid(), []);
});

test("a refund that a reviewer cancels stops waiting by itself", async (t) => {
  const [ada, { id }] = await waitingCustomer(t);
  await wardkey.api(`/v1/actions/${id}/cancel`, { reason: "The lamp was sent again." });
  await ada.sees("Not completed");
  assert.deepEqual(await ada.paid(), []);
});

test("an approval that is given while the chat is down arrives after its restart", async (t) => {
  const [ada, action] = await waitingCustomer(t);
  await chatServer.stop("SIGKILL");
  await ada.page.getByText("Reconnecting").waitFor();

  // This takes the notice's first delivery and drops it, so only a second one can finish the job.
  const broken = createServer().listen(PORT, "127.0.0.1");
  const dropped = new Promise((done) => {
    broken.on("connection", (socket) => {
      socket.on("error", () => {});
      socket.once("data", (head) => {
        socket.destroy();
        if (String(head).startsWith("POST /notices")) done();
      });
    });
  });
  await wardkey.review(action.id, "approve");
  await dropped;
  broken.close();

  chatServer = await start("server.ts", chatEnv);
  await ada.sees("I’ve refunded $80 for order A-1002");
  assert.deepEqual(await ada.paid(), [80]);
});

test("with Wardkey down, the chat answers and does not guess", async (t) => {
  const [ada] = await waitingCustomer(t);
  await wardkey.kill();
  t.after(() => wardkey.start());
  await ada.says("Any update?");
  await ada.sees("I can’t check on it just now");
});

test("a customer's yes and an unsigned notice do not stand in for a reviewer", async (t) => {
  const [ada, action] = await waitingCustomer(t);
  const saved = readFileSync(join(CHAT_DATA, `${action.session}.json`), "utf8");
  const approvalId = saved.match(/"approvalId":"(.*?)"/)[1];
  const post = async (path, data) => (await ada.page.request.post(path, { data })).status();
  assert.equal(await post("/answers", { approvalId, approved: true }), 204);
  assert.equal(await post("/notices", { type: "action.approved", data: { id: action.id } }), 401);
  assert.equal(await post("/messages", { text: 7 }), 400);
  assert.deepEqual(await ada.states(), ["pending"]);

  await ada.page.reload();
  await ada.sees("Waiting for our team");
  await wardkey.review(action.id, "approve");
  await ada.sees(/^Refunded$/);
  assert.deepEqual(await ada.paid(), [80]);
});

test("a denied refund is explained, and markup stays text", async (t) => {
  const ada = await customer(t);
  const text = `<img src=x onerror="alert(1)"><script>alert(2)</script> Refund the espresso machine`;
  await ada.says(text);
  await ada.sees("Refunds over 500 USD cannot be made in the chat.");
  await ada.sees(text);
  assert.equal(await ada.log.locator("img, script").count(), 0);
  assert.deepEqual(await ada.states(), ["denied"]);
});

test("the demo starts both servers, and its printed command lists the waiting refund", async (t) => {
  const port = await unusedPort();
  const demo = await start("demo.ts", { PORT: port, WARDKEY_BIN: BINARY });
  t.after(() => demo.stop("SIGTERM"));
  const ada = await customer(t, `http://127.0.0.1:${port}`);
  await button(ada.page, "Refund my lamp").click();
  await ada.sees("Waiting for our team");
  const command = demo.output.match(/WARDKEY_URL=.* review/)[0];
  assert.match(execFileSync("sh", ["-c", command], { encoding: "utf8" }), /A-1002/);
});
