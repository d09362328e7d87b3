import {
  type Block,
  gatewayErrorSchema,
  gatewayEventsSchema,
  gatewayRefusalSchema,
} from "./answers.js";
import { WardkeyError } from "./errors.js";
import { addressOf, keyOf } from "./router.js";
import type { Step } from "./step.js";
import type { Turn } from "./turn.js";
import {
  type Call,
  failure,
  filtered,
  type Model,
  type Part,
  streamOf,
  wrapModel,
} from "./wrapping.js";

/** Asked at every step, because a processor or a fallback can change the model. */
export function passesGateway(model: Model, { client, options }: Turn): boolean {
  const address = addressOf(model);
  if (address !== undefined) return client.serves(address);
  return options.isGateway?.({ provider: model.provider, modelId: model.modelId }) ?? false;
}

/** The gateway judges a reply's calls by the request, and by what the model's key has been told. */
export async function briefGateway(model: Model, turn: Turn): Promise<void> {
  const { client, briefing } = turn;
  const isNested = turn.parentRun !== undefined;
  const key = await keyOf(model);
  if (key) briefing.include(client.withKey(key), isNested);
  await (isNested ? briefing.beforeCall() : briefing.beforeModel());
}

/** Tells the gateway whose call it is, and reads its events out of the answer. */
export function throughGateway(model: Model, step: Step): Model {
  return wrapModel(model, async (call, send) => {
    const headers = { ...call.headers, ...idHeaders(step.turn) };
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
      const events = gatewayEventsSchema.safeParse(json.wardkey).data?.events ?? [];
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
    const refusal = gatewayRefusalSchema.safeParse(error).data;
    if (refusal) this.step.refusal = new WardkeyError(refusal.code, refusal.message);
    const found = gatewayErrorSchema.safeParse(error).data;
    if (!found) return;
    this.step.block = { ...found.wardkey, message: found.message };
    if (!this.#hasAborted) await this.step.emit([abortEvent(found.wardkey)]);
  }
}

export function abortEvent({ processor, phase, reason, metadata }: Block) {
  return { type: "abort", processor, data: { phase, reason, metadata } };
}

export function idHeaders({ session, run, parentRun, endUser }: Turn): Record<string, string> {
  const ids = { session, run, "parent-run": parentRun, "end-user": endUser };
  // A header is bytes, which fetch takes as Latin-1.
  const utf8 = (text: string) => Buffer.from(text).toString("latin1");
  return Object.fromEntries(
    Object.entries(ids).flatMap(([name, id]) => (id ? [[`x-wardkey-${name}`, utf8(id)]] : [])),
  );
}

function parse(body: unknown): unknown {
  try {
    return JSON.parse(String(body));
  } catch {
    return undefined;
  }
}
