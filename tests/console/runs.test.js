import assert from "node:assert/strict";
import test from "node:test";
import { eventually, onFileEnd } from "../support/launcher.js";
import { Script } from "../support/provider/script.js";
import { startProvider } from "../support/provider/server.js";
import { button, follow, link, person } from "./support/browser.js";
import { serve } from "./support/wardkey.js";

/** US dollars for a million tokens. */
const PRICE = { input: 20, output: 100 };
const USAGE = { tokens: 400, outputTokens: 120 };
const FILLER = "The parcel left on Monday. ".repeat(8);

const provider = await startProvider({ acceptsAnyKey: true });
onFileEnd(provider.close);
const GATEWAY = `
[upstreams.scripted]
api = "openai"
url = "${provider.url}/v1"

[prices."shop-model"]
input = ${PRICE.input}
output = ${PRICE.output}

[processors.no-passwords]
type = "regex"
words = ["swordfish"]

[pipelines.guarded]
output_stream = ["no-passwords"]

[agents.support]
pipeline = "guarded"
`;
const server = await serve({ edit: (config) => config + GATEWAY });

/** Starts to stream `reply` through the gateway, with no limit on its length. */
async function stream({ url, agentKey }, session, reply) {
  const script = new Script({ replies: [{ ...USAGE, ...reply }] });
  const response = await fetch(`${url}/v1/chat/completions`, {
    method: "POST",
    headers: {
      authorization: `Bearer ${agentKey}`,
      "content-type": "application/json",
      "x-wardkey-session": session,
    },
    body: JSON.stringify({
      model: "shop-model",
      stream: true,
      messages: [{ role: "user", content: `Follow ${script.id}.` }],
    }),
  });
  assert.equal(response.status, 200);
  const [{ usage }] = script.seen.answers;
  const billed = (usage.prompt_tokens * PRICE.input + usage.completion_tokens * PRICE.output) / 1e6;
  return { response, script, billed };
}

/** Opens the run of `session`, once its model call has ended. */
async function openRun(page, session) {
  await eventually("the run", async () => {
    await page.goto(`/runs?session=${session}`);
    if ((await link(page, session).count()) === 0) return false;
    await follow(link(page, session));
    return page.getByRole("heading", { name: "shop-model" }).count();
  });
}

const total = (page, name) => page.locator(`.totals dt:text-is("${name}") + dd`).textContent();
const dollarsIn = (words, pattern) => Number(words.match(pattern)?.[1] ?? 0);

/** The three amounts that `within` names, of which `known` is given as its text. */
async function amounts(within, known) {
  const words = await within.textContent();
  return {
    known: dollarsIn(known, /^\$([\d.]+)$/),
    estimated: dollarsIn(words, /an estimated \$(\d+\.\d+)/),
    reserved: dollarsIn(words, /\$([\d.]+) that was reserved/),
  };
}

async function amountsOfRun(page, session) {
  await openRun(page, session);
  return amounts(page.getByRole("main"), await total(page, "Cost"));
}

test("costs are the provider's, with estimates and reservations named apart", async (t) => {
  const page = await person(t, server, "ann");
  const runs = [];

  /** The provider never sent its counts, so nothing is known, and the reservation is no cost. */
  async function assertCutShort(session, billed) {
    const shown = await amountsOfRun(page, session);
    runs.push(shown);
    assert.equal(shown.known, 0);
    assert(shown.estimated > 0 && shown.estimated <= billed, JSON.stringify({ shown, billed }));
    assert(shown.reserved > billed, JSON.stringify({ shown, billed }));
  }

  await t.test("a finished stream", async () => {
    const { response, billed } = await stream(server, "finished", { text: FILLER });
    assert.match(await response.text(), /\[DONE\]/);

    runs.push(await amountsOfRun(page, "finished"));
    assert.deepEqual(runs, [{ known: billed, estimated: 0, reserved: 0 }]);
    assert.equal(await total(page, "Tokens"), String(USAGE.tokens + USAGE.outputTokens));
  });

  await t.test("a blocked stream", async () => {
    const text = `${FILLER}It is swordfish. ${FILLER}Goodbye.`;
    const { response, billed } = await stream(server, "blocked", { text, pause: "Goodbye" });
    await response.text();

    await assertCutShort("blocked", billed);
  });

  await t.test("an abandoned stream", async () => {
    const text = `${FILLER}Goodbye.`;
    const { response, billed } = await stream(server, "abandoned", { text, pause: "Goodbye" });
    for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
      if (/"content":"[^"]/.test(chunk)) break;
    }

    await assertCutShort("abandoned", billed);
  });

  await t.test("the overview has their sum", async () => {
    await page.goto("/overview");
    const chart = page.getByRole("figure").filter({ hasText: "Model spend" });
    const shown = await amounts(chart, await chart.locator("figcaption strong").textContent());

    assert.equal(shown.known, runs[0].known);
    // From a dollar up, an amount is shown to the cent.
    for (const [kind, rounding] of Object.entries({ estimated: 0.0002, reserved: 0.02 })) {
      const sum = runs.reduce((sum, run) => sum + run[kind], 0);
      assert(Math.abs(shown[kind] - sum) <= rounding, JSON.stringify({ shown, runs }));
    }
  });
});

test("a blocked run is found by its state, and its step says why", async (t) => {
  const own = await serve({ edit: (config) => config + GATEWAY });
  await (await stream(own, "harmless", { text: "Hello." })).response.text();
  await (await stream(own, "leaky", { text: `${FILLER}It is swordfish.` })).response.text();
  const page = await person(t, own, "bo");
  await openRun(page, "leaky");
  await page.getByText(/^Blocked by no-passwords\. \S/).waitFor();
  assert.doesNotMatch(await page.getByRole("main").textContent(), /Its reason is not kept/);

  await page.goto("/runs");
  await page.getByText("Filters", { exact: true }).click();
  await page.getByRole("combobox", { name: "State" }).selectOption("blocked");
  await follow(button(page, "Search"));

  assert.deepEqual(await page.getByRole("table").getByRole("link").allTextContents(), ["leaky"]);
});

test("a run takes at least as long as its one model call", async (t) => {
  const reply = { text: `${FILLER}Goodbye.`, pause: "Goodbye" };
  const { response, script } = await stream(server, "slow", reply);
  const page = await person(t, server, "cy");
  script.resume();
  await response.text();
  function seconds(words) {
    const [, count, unit] = words.match(/([\d.]+) (µs|ms|s)\b/);
    return count * { µs: 1e-6, ms: 1e-3, s: 1 }[unit];
  }

  await openRun(page, "slow");

  const call = await page.locator(".steps header p", { hasText: "tokens" }).textContent();
  const took = await total(page, "Took");
  assert(seconds(call) > 0 && seconds(took) >= seconds(call), `${took} for ${call}`);
});
