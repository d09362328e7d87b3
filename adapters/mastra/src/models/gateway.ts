import { abortEvent, WardkeyError } from "wardkey-client";
import { z } from "zod/v4";
import type { Turn } from "../turn.js";
import { addressOf } from "./router.js";
import type { Step } from "./step.js";
import {
  type Call,
  failure,
  filtered,
  type Model,
  type Part,
  streamOf,
  wrapModel,
} from "./wrapping.js";

/** What no other model, and no further attempt, can get past. */
export const refusalSchema = z.object({
  code: z.enum(["over_budget", "foreign_session", "calls_refused"]),
  message: z.string(),
});

const blockSchema = z.object({
  message: z.string(),
  wardkey: z.looseObject({ processor: z.string(), phase: z.string(), reason: z.string() }),
});

const eventsSchema = z.object({ events: z.array(z.looseObject({ type: z.string() })) });

/** Asked at every step, because a processor or a fallback can change the model. */
export function passesGateway(model: Model, { session, options }: Turn): boolean {
  const address = addressOf(model);
  if (address !== undefined) return session.client.serves(address);
  return options.isGateway?.({ provider: model.provider, modelId: model.modelId }) ?? false;
}

/** Tells the gateway whose call it is, and reads its events out of the answer. */
export function throughGateway(model: Model, step: Step): Model {
  return wrapModel(model, async (call, send) => {
    const headers = { ...call.headers, ...step.turn.session.headers };
    const reader = new EventReader(step);
    try {
      const result = await send(model, { ...call, headers, includeRawChunks: true });
      await reader.read((result.response as { body?: unknown } | undefined)?.body);
      return Object.assign(result, { stream: streamOf(relay(result.stream, reader, call)) });
    } catch (error) {
      await reader.readError(error);
      if (step.refusal) return failure(step.refusal);
      if (!step.block) throw error;
      return { stream: streamOf([filtered()]) };
    }
  });
}

async function* relay(
  parts: AsyncIterable<Part>,
  reader: EventReader,
  call: Call,
): AsyncGenerator<Part> {
  for await (const part of parts) {
    if (part.type === "raw") await reader.read(part.rawValue);
    if (part.type === "error") await reader.readError(part.error);
    if (reader.step.block) return yield filtered();
    if (reader.step.refusal) return yield { type: "error", error: reader.step.refusal };
    if (part.type !== "raw" || call.includeRawChunks) yield part;
  }
}

/** Finds the gateway's extra fields in the frames, bodies and errors of one response. */
class EventReader {
  readonly step: Step;
  #hasAborted = false;

  constructor(step: Step) {
    this.step = step;
  }

  async read(json: unknown): Promise<void> {
    if (typeof json !== "object" || json === null) return;
    if ("wardkey" in json) {
      const events = eventsSchema.safeParse(json.wardkey).data?.events ?? [];
      this.#hasAborted ||= events.some(({ type }) => type === "abort");
      await this.step.emit(events);
    }
    if ("error" in json) await this.#readBlock(json.error);
  }

  /** A client that fails on a stream's first frame keeps only that frame's `error`. */
  async readError(error: unknown): Promise<void> {
    const body = parse((error as { responseBody?: unknown } | undefined)?.responseBody);
    await this.read(body);
    if (!this.step.block) await this.#readBlock(body);
  }

  async #readBlock(error: unknown): Promise<void> {
    const refusal = refusalSchema.safeParse(error).data;
    if (refusal) this.step.refusal = new WardkeyError(refusal.code, refusal.message);
    const found = blockSchema.safeParse(error).data;
    if (!found) return;
    this.step.block = { ...found.wardkey, message: found.message };
    if (!this.#hasAborted) await this.step.emit([abortEvent(this.step.block)]);
  }
}

function parse(body: unknown): unknown {
  try {
    return JSON.parse(String(body));
  } catch {
    return undefined;
  }
}
