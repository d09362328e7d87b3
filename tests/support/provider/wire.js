import { randomBytes } from "node:crypto";
import { setImmediate as nextTurn } from "node:timers/promises";

const PIECE_SIZES = [3, 1, 7, 2, 5];

/** A request that the real provider would refuse. */
export class Refusal extends Error {
  constructor(message, status = 400) {
    super(message);
    this.status = status;
  }
}

export const newId = (prefix) => prefix + randomBytes(12).toString("hex");

export const now = () => Math.floor(Date.now() / 1000);

/** The text of a message's content, which is a string or a list of parts. */
export const textOf = (content) =>
  typeof content === "string" ? content : (content ?? []).map((part) => part.text ?? "").join("");

/** Cuts text into uneven pieces, without regard for words. */
export function* pieces(text) {
  const characters = [...text];
  for (let turn = 0; characters.length; turn++) {
    yield characters.splice(0, PIECE_SIZES[turn % PIECE_SIZES.length]).join("");
  }
}

export function openAiError({ message, status }) {
  const code = status === 401 ? "invalid_api_key" : null;
  return { error: { message, type: "invalid_request_error", param: null, code } };
}

export function sendJson(response, status, body) {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}

/**
 * Sends frames (`event`, `data`, and the reply's `text` that they carry) as server-sent events.
 * Each is cut in two, inside a character if it has one of several bytes.
 */
export async function sendStream(response, frames, script) {
  response.writeHead(200, { "content-type": "text/event-stream; charset=utf-8" });
  let streamed = "";
  for (const { event, data, text = "" } of frames) {
    const json = typeof data === "string" ? data : JSON.stringify(data);
    const bytes = Buffer.from(`${event ? `event: ${event}\n` : ""}data: ${json}\n\n`);
    const cut = bytes.findIndex((byte) => byte > 0x7f) + 1 || bytes.length - 1;
    response.write(bytes.subarray(0, cut));
    await nextTurn();
    response.write(bytes.subarray(cut));
    streamed += text;
    await script.streamed(streamed);
  }
  response.end();
}
