// Runs the apps that are named, or all three, against a local server.
import { supportAgent } from "./agent.ts";
import { apps } from "./apps.ts";
import { scriptedProvider } from "./scripted-provider.ts";
import { listen, startWardkey } from "./servers.ts";
import { converse } from "./transcript.ts";
import { Warehouse } from "./warehouse.ts";

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(apps);
if (!names.every((name) => Object.hasOwn(apps, name))) {
  console.error(`Name any of these apps, or none for all: ${Object.keys(apps).join(", ")}`);
  process.exit(2);
}
Object.assign(process.env, { MASTRA_TELEMETRY_DISABLED: "1", MASTRA_OFFLINE: "1" });

const isScripted = !process.env.OPENAI_API_KEY;
console.log(
  isScripted
    ? "The models are scripted. Set OPENAI_API_KEY for real ones."
    : "The models are OpenAI's.",
);

const warehouse = new Warehouse();
const wardkey = await startWardkey({
  provider: isScripted ? await listen(scriptedProvider) : undefined,
  warehouse: await listen((request, response) => warehouse.receive(request, response)),
  webhookSecret: warehouse.secret,
});

try {
  for (const name of names) {
    const { title, scenes } = apps[name];
    const agent = supportAgent(wardkey.url, wardkey.newAgentKey(name));
    console.log(`\n${title}\n${"=".repeat(title.length)}`);
    for (const { shows, customer } of scenes) {
      console.log(`\n# ${shows}`);
      const called = await converse(agent, customer);
      if (name === "enterprise" && called.includes("create_order")) await warehouse.report();
    }
  }
} finally {
  await wardkey.stop();
}
