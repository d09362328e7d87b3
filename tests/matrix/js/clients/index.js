import { openMessages } from "./anthropic.js";
import { openMastra } from "./mastra.js";
import { openChat } from "./openai-chat.js";
import { openResponses } from "./openai-responses.js";

const sdks = { responses: openResponses, chat: openChat, messages: openMessages };

/**
 * A client's `open(client, setting)` starts a conversation, and gives a function that runs one turn
 * of it. An SDK reads a `whole` response, the events of a `stream`, or those through its `helper`.
 */
function client(library, protocol, mode, variant = {}) {
  const name = [library, protocol, mode, ...Object.entries(variant).map((each) => each.join("="))];
  const open = library === "mastra" ? openMastra : sdks[protocol];
  const streamed = mode !== "whole";
  // Mastra does not ask for usage in a Chat stream.
  const counts = !(library === "mastra" && protocol === "chat" && streamed);
  return { name: name.join(" "), library, protocol, mode, streamed, counts, open, ...variant };
}

export const clients = [
  ...Object.keys(sdks).flatMap((protocol) => [
    ...["whole", "stream"].map((mode) => client("mastra", protocol, mode)),
    ...["whole", "stream", "helper"].map((mode) => client("sdk", protocol, mode)),
  ]),
  client("mastra", "responses", "stream", { store: false }),
  client("sdk", "responses", "whole", { chained: true }),
];

export const streaming = clients.filter(({ streamed }) => streamed);

export const frameworks = clients.filter(({ library }) => library === "mastra");
