import { type Abort, UnavailableError, WardkeyError, type WardkeyEvent } from "wardkey-client";
import { misconfigured } from "../errors.js";
import { refusalSchema } from "./gateway.js";
import { flatten, rebuild } from "./prompt.js";
import { HIDDEN, Reply } from "./reply.js";
import { siblingOf } from "./router.js";
import type { Step } from "./step.js";
import {
  type Call,
  failure,
  filtered,
  type Model,
  type Part,
  paragraph,
  type Result,
  resolveModel,
  type Send,
  streamOf,
  wrapModel,
} from "./wrapping.js";

/** The most that a pipeline's `retries` can be. */
const MAX_RETRIES = 10;

/**
 * Runs the pipeline around each call of the model. Mastra's output hooks come too late: by then a
 * rejected reply has streamed, and an abort there does not stop its tools.
 */
export function throughPipeline(model: Model, name: string, step: Step): Model {
  return wrapModel(model, async (call, send) => {
    try {
      return await runStep(model, name, step, call, send);
    } catch (error) {
      if (!(error instanceof WardkeyError)) throw error;
      if (refusalSchema.safeParse(error).success) step.refusal = error;
      return failure(error);
    }
  });
}

async function runStep(
  own: Model,
  name: string,
  step: Step,
  call: Call,
  send: Send,
): Promise<Result> {
  const { session } = step.turn;
  const placed = flatten(call.prompt);
  const tools = call.tools?.map((tool) => tool.name) ?? [];
  const messages = placed.map(({ message }) => message);
  const body = { model: own.modelId, tools, messages, structured: step.structured };
  const plan = await session.runPipeline(name, "request", body, call.abortSignal);
  await step.emit(plan.events);
  if (plan.abort) return { stream: streamOf(stop(step, plan.abort)) };

  const model = plan.model === own.modelId ? own : await swap(own, plan.model, step);
  const hidden = tools.filter((tool) => !plan.tools.includes(tool));
  let next = { ...hide(call, hidden), prompt: rebuild(call.prompt, placed, plan.messages) };
  const first = await send(model, next);
  step.unrecorded = model;

  async function* attempts(stream: Result["stream"]): AsyncGenerator<Part> {
    for (let attempt = 0; attempt <= MAX_RETRIES; attempt++) {
      const reply = new Reply(plan.hold_reply, hidden);
      for await (const part of stream) {
        if (part.type === "error") return yield part;
        if (reply.take(part)) yield part;
      }
      const sent = { model: model.modelId, reply: reply.messages(), attempt, usage: reply.usage() };
      const verdict = await session.runPipeline(
        name,
        "reply",
        { ...body, ...sent },
        call.abortSignal,
      );
      step.isCharged = true;
      await step.emit(verdict.events);
      if (verdict.abort) return yield* stop(step, verdict.abort, reply);
      if (verdict.retry == null) {
        await step.emit(reply.hidden.map(withheldEvent));
        return yield* reply.release(verdict.messages);
      }
      const exchange = [...says("assistant", reply.text()), ...says("user", verdict.retry)];
      next = { ...next, prompt: [...next.prompt, ...exchange] };
      ({ stream } = await send(model, next));
    }
    throw new UnavailableError("it asks for retries without end");
  }

  // The provider's own body is left out: it holds the reply as it was before the pipeline.
  const response = { headers: first.response?.headers };
  return Object.assign(first, { response, stream: streamOf(attempts(first.stream)) });
}

function says(role: "user" | "assistant", text: string): Call["prompt"] {
  return text.trim() ? [{ role, content: [{ type: "text", text }] }] : [];
}

function stop(step: Step, abort: Abort, reply?: Reply): Part[] {
  const finish = filtered(reply?.finish?.usage);
  if (abort.deliver === "text") {
    return [...paragraph(abort.message, reply?.hasStreamedText() ?? false), finish];
  }
  step.block = abort;
  return [finish];
}

async function swap(model: Model, name: string, { turn }: Step): Promise<Model> {
  const { models = {} } = turn.options;
  if (Object.hasOwn(models, name)) return resolveModel(models[name]);
  const sibling = siblingOf(model, name);
  if (sibling) return sibling;
  throw misconfigured(`The pipeline chose the model ${name}. Add it to guardModel's \`models\`.`);
}

function hide(call: Call, hidden: string[]): Call {
  if (!hidden.length) return call;
  const tools = call.tools?.filter(({ name }) => !hidden.includes(name));
  if (!tools?.length) return { ...call, tools: undefined, toolChoice: undefined };
  const { toolChoice } = call;
  const isForced = toolChoice?.type === "tool" && hidden.includes(toolChoice.toolName);
  return { ...call, tools, toolChoice: isForced ? { type: "auto" } : toolChoice };
}

function withheldEvent(call: { toolName: string; toolCallId: string }): WardkeyEvent {
  const data = { tool: call.toolName, call_id: call.toolCallId, reason: HIDDEN };
  return { type: "withheld", data };
}
