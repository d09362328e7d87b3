import { randomUUID } from "node:crypto";
import { type ModelRouterLanguageModel, resolveModelConfig } from "@mastra/core/llm";
import type { RequestContext } from "@mastra/core/request-context";

/** Typed as version 2 of the AI SDK's interface. Versions 3 and 4 agree in all that is read here. */
export type Model = Pick<
  ModelRouterLanguageModel,
  "provider" | "modelId" | "doGenerate" | "doStream"
>;
export type Call = Parameters<Model["doStream"]>[0];
export type Result = Awaited<ReturnType<Model["doStream"]>>;
export type Part = Result["stream"] extends ReadableStream<infer P> ? P : never;

/** Calls a model in the way that Mastra asked for. Mastra's models answer both ways with a stream. */
export type Send = (model: Model, call: Call) => Promise<Result>;

export function resolveModel(config: unknown, context?: RequestContext): Promise<Model> {
  return resolveModelConfig(config as never, context) as Promise<unknown> as Promise<Model>;
}

/** The same model, with each call of either kind made by `handle`. */
export function wrapModel(
  model: Model,
  handle: (call: Call, send: Send) => Promise<Result>,
): Model {
  return new Proxy(model, {
    get(target, key) {
      if (key === "doGenerate" || key === "doStream") {
        return (call: Call) => handle(call, (to, changed) => to[key](changed));
      }
      // Mastra's models have private fields, which a proxy lacks.
      const value = Reflect.get(target, key);
      return typeof value === "function" && key !== "constructor" ? value.bind(target) : value;
    },
  });
}

export function streamOf(parts: Iterable<Part> | AsyncIterable<Part>): Result["stream"] {
  return ReadableStream.from(parts) as Result["stream"];
}

/** A reply that is only this error. Mastra would repeat a call that throws. */
export function failure(error: unknown): Result {
  return { stream: streamOf([{ type: "error", error }]) };
}

/** Text that is not the model's. Mastra joins a reply's texts with nothing between them. */
export function paragraph(text: string, followsText: boolean): Part[] {
  const id = randomUUID();
  return [
    { type: "text-start", id },
    { type: "text-delta", id, delta: followsText ? `\n\n${text}` : text },
    { type: "text-end", id },
  ];
}

/** Ends a reply that a processor stopped. */
export function filtered(usage?: Extract<Part, { type: "finish" }>["usage"]): Part {
  const unknown = { inputTokens: undefined, outputTokens: undefined, totalTokens: undefined };
  return { type: "finish", finishReason: "content-filter", usage: usage ?? unknown };
}
