// A model that calls the tool that the user's words ask for, and then says "Done.". Any other path
// is an HTTP API that answers `{"id": "1"}`.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { chat } from "../matrix/provider/chat.js";
import { responses } from "../matrix/provider/responses.js";
import { sendJson, sendStream } from "../matrix/provider/wire.js";

const protocols = { "/v1/chat/completions": chat, "/v1/responses": responses };

function reply({ conversation, tools }) {
  const { role, text } = conversation.at(-1);
  const verb = text.split(" ")[0].toLowerCase();
  const name = role === "user" && tools.find((tool) => tool.endsWith(verb));
  if (!name) return { text: "Done.", calls: [] };
  const amount = Number(text.match(/\$(\d+)/)?.[1] ?? 15);
  const given = { refund: { order: "A-1", amount }, remember: { note: text }, find: {} };
  return { calls: [{ name, arguments: given[verb] }] };
}

const server = createServer(async (request, response) => {
  const protocol = protocols[request.url];
  if (!protocol) return sendJson(response, 200, { id: "1" });
  const body = await json(request);
  const asked = protocol.read(body, request.headers);
  const answer = protocol.answer(reply(asked), body, asked);
  if (body.stream) await sendStream(response, protocol.frames(answer, body), { streamed() {} });
  else sendJson(response, 200, answer);
});
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
