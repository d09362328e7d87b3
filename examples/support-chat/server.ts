// The chat's web server: one page, its live transcript, and the address for Wardkey's notices.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { verifyNotice, WardkeyError } from "wardkey-vercel-ai";
import { z } from "zod";
import { answer, resume, say } from "./agent.ts";
import { changes, loadChat } from "./chats.ts";
import { transcript } from "./transcript.ts";

const MAX_BODY_BYTES = 16_384;
const FILES = new Map([
  ["GET /", { name: "index.html", type: "text/html" }],
  ["GET /chat.css", { name: "chat.css", type: "text/css" }],
  ["GET /chat.js", { name: "chat.js", type: "text/javascript" }],
]);
const Message = z.object({ text: z.string().trim().min(1).max(2000) });
const Answer = z.object({ approvalId: z.string(), approved: z.boolean() });

async function route(request: IncomingMessage, response: ServerResponse) {
  const target = `${request.method} ${request.url?.split("?")[0]}`;
  if (target === "POST /notices") {
    const body = await readBody(request);
    const notice = verifyNotice(body, request.headers, process.env.NOTICE_SECRET);
    if (notice.data.agent !== "support") return response.writeHead(204).end();
    // Wardkey sends a notice again until it gets a 2xx, so answer only when the chat is saved.
    return response.writeHead((await resume(notice.data.id)) ? 204 : 503).end();
  }

  const chat = request.headers.cookie?.match(/(?:^|; )chat=([0-9a-f-]{36})(?:;|$)/)?.[1];
  const file = FILES.get(target);
  if (file) {
    if (!chat) response.setHeader("set-cookie", `chat=${randomUUID()}; HttpOnly; SameSite=Lax`);
    response.setHeader("content-type", `${file.type}; charset=utf-8`);
    response.setHeader("content-security-policy", "default-src 'self'; frame-ancestors 'none'");
    return response.end(readFileSync(new URL(`public/${file.name}`, import.meta.url)));
  }
  if (!chat) return response.writeHead(403).end();
  if (target === "GET /transcript") return streamTranscript(chat, response);

  // Another site's page cannot send this type, so it cannot confirm a refund in the customer's name.
  if (request.headers["content-type"] !== "application/json") return response.writeHead(404).end();
  if (target === "POST /messages") {
    const { text } = Message.parse(JSON.parse(await readBody(request)));
    await say(chat, text);
  } else if (target === "POST /answers") {
    const { approvalId, approved } = Answer.parse(JSON.parse(await readBody(request)));
    await answer(chat, approvalId, approved);
  } else {
    return response.writeHead(404).end();
  }
  return response.writeHead(204).end();
}

function streamTranscript(chat: string, response: ServerResponse) {
  const send = () => response.write(`data: ${JSON.stringify(transcript(loadChat(chat)))}\n\n`);
  response.writeHead(200, { "content-type": "text/event-stream" }).write("retry: 500\n\n");
  changes.on(chat, send);
  response.on("close", () => changes.off(chat, send));
  send();
}

async function readBody(request: IncomingMessage): Promise<string> {
  let body = Buffer.alloc(0);
  for await (const chunk of request) {
    body = Buffer.concat([body, chunk]);
    if (body.length > MAX_BODY_BYTES) throw new SyntaxError("The body is too long.");
  }
  return body.toString();
}

function statusOf(error: unknown): number {
  if (error instanceof WardkeyError && error.code === "invalid_notice") return 401;
  if (error instanceof SyntaxError || error instanceof z.ZodError) return 400;
  console.error(String(error));
  return 500;
}

const server = createServer((request, response) => {
  route(request, response).catch((error) => {
    response.statusCode = statusOf(error);
    response.end();
  });
});
await once(server.listen(Number(process.env.PORT ?? 3000), "127.0.0.1"), "listening");
console.log(`The chat is at http://127.0.0.1:${(server.address() as AddressInfo).port}`);
