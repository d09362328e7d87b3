import { createHmac, randomBytes, timingSafeEqual } from "node:crypto";
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { say } from "./transcript.ts";

const MAX_AGE_SECONDS = 300;
const WAIT_MS = 10_000;

/** Receives the order webhook, which follows Standard Webhooks. */
export class Warehouse {
  readonly #key = randomBytes(32);
  readonly secret = `whsec_${this.#key.toString("base64")}`;
  readonly #seen = new Set<string>();
  readonly #orders: unknown[] = [];

  async receive(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const body = await text(request);
    if (!this.#isSigned(request.headers, body)) return void response.writeHead(401).end();
    // Wardkey sends until it gets a 2xx, so one order can arrive twice.
    const id = String(request.headers["webhook-id"]);
    if (!this.#seen.has(id)) this.#orders.push(JSON.parse(body).data.result);
    this.#seen.add(id);
    response.writeHead(204).end();
  }

  /** Waits for the next order, which travels apart from the conversation, and prints it. */
  async report(): Promise<void> {
    const deadline = Date.now() + WAIT_MS;
    while (!this.#orders.length) {
      if (Date.now() > deadline) throw new Error("No signed order reached the warehouse.");
      await sleep(20);
    }
    say("warehouse", `signature valid: ${JSON.stringify(this.#orders.shift())}`);
  }

  #isSigned(headers: IncomingHttpHeaders, body: string): boolean {
    const { "webhook-id": id, "webhook-timestamp": time, "webhook-signature": given } = headers;
    if (!(Math.abs(Date.now() / 1000 - Number(time)) <= MAX_AGE_SECONDS)) return false;
    const mac = createHmac("sha256", this.#key).update(`${id}.${time}.${body}`).digest("base64");
    const expected = Buffer.from(`v1,${mac}`);
    return String(given)
      .split(" ")
      .map((signature) => Buffer.from(signature))
      .some((found) => found.length === expected.length && timingSafeEqual(found, expected));
  }
}
