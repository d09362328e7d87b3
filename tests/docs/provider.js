// Runs the scripted provider for the docs' snippets, and prints its URL. Its model calls the tool
// that the user's words ask for, and then says "Done.". Any other path is an HTTP API that answers
// `{"id": "1"}`.
import { Script } from "../support/provider/script.js";
import { startProvider } from "../support/provider/server.js";

function reply({ conversation, tools }) {
  const { role, text } = conversation.at(-1);
  const verb = text.split(" ")[0].toLowerCase();
  const name = role === "user" && tools.find((tool) => tool.endsWith(verb));
  if (!name) return { text: "Done.", calls: [] };
  const amount = Number(text.match(/\$(\d+)/)?.[1] ?? 15);
  const given = { refund: { order: "A-1", amount }, remember: { note: text }, find: {} };
  return { calls: [{ name, arguments: given[verb] }] };
}

const provider = await startProvider({ acceptsAnyKey: true, otherPaths: { id: "1" } });
provider.defaultScript = new Script({ defaults: { thought: null }, otherwise: reply });
console.log(provider.url);
