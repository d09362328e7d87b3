import { TripWire } from "@mastra/core/agent";
import type { ProcessInputStepArgs, Processor } from "@mastra/core/processors";
import type { Abort, WardkeyError, WardkeyEvent } from "wardkey-client";
import type { Turn } from "../turn.js";
import { passesGateway, throughGateway } from "./gateway.js";
import { throughPipeline } from "./pipeline.js";
import { keyOf } from "./router.js";
import { failure, type Model, resolveModel, wrapModel } from "./wrapping.js";

/** One model call of a run, and what became of it. */
export interface Step {
  turn: Turn;
  /** The reply is JSON for a schema. */
  structured: boolean;
  emit(events: WardkeyEvent[]): Promise<void>;
  /** The gateway claims the tools that this call asks for. */
  isAtGateway: boolean;
  /** The model that answered, unless the gateway has recorded the call or none was made. */
  unrecorded?: Model;
  /** A pipeline has taken the call from the run's budget. */
  isCharged?: boolean;
  /** The server allows this run no further model call. */
  refusal?: WardkeyError;
  /** A hard abort, which becomes a tripwire once the reply has ended. */
  block?: Omit<Abort, "deliver">;
}

/** The model calls of one run, which come one at a time. */
export class Steps {
  current: Step | undefined;
  /** Set if the run's prompt has memory or an attachment, whose labels must outlast a turn with no call. */
  mustReportFirst = false;
  readonly #turn: Turn;

  constructor(turn: Turn) {
    this.#turn = turn;
  }

  /** Begins a step. Returns the model to call in place of the step's own, if there is one. */
  async begin(args: ProcessInputStepArgs): Promise<Model | undefined> {
    const turn = this.#turn;
    const model = await resolveModel(args.model, args.requestContext);
    const isAtGateway = passesGateway(model, turn);
    const step: Step = {
      turn,
      isAtGateway,
      structured: Boolean(args.structuredOutput?.schema && !args.structuredOutput.model),
      emit: (events) => emit(turn, args.writer, events),
      // Mastra asks a fallback model next, which may not pass the gateway.
      refusal: this.current?.refusal,
    };
    this.current = step;
    try {
      if (step.refusal) throw step.refusal;
      await this.#reportReadings(model, isAtGateway);
    } catch (error) {
      return wrapModel(model, async () => failure(error));
    }
    if (isAtGateway) return throughGateway(model, step);
    const { pipeline } = turn.options;
    if (pipeline !== undefined) return throughPipeline(model, pipeline, step);
    step.unrecorded = model;
  }

  /**
   * From this hook alone does an abort stop the step's tools, carry its processor's name, and keep
   * Mastra from asking a fallback model what has just been blocked.
   */
  tripwire(): Processor {
    return {
      id: "wardkey-aborts",
      processLLMResponse: () => {
        if (!this.current?.block) return;
        const { processor, phase, reason, metadata, message } = this.current.block;
        throw new TripWire(message, { metadata: { phase, reason, metadata } }, processor);
      },
    };
  }

  /**
   * Reports what the model is about to read, where that cannot wait for its first call. The gateway
   * judges a reply's calls by the request, and by what the model's own key has been told.
   */
  async #reportReadings(model: Model, isAtGateway: boolean): Promise<void> {
    const { session } = this.#turn;
    const isSubAgent = session.parentRun !== undefined;
    const key = isAtGateway && (await keyOf(model));
    if (key) session.join({ client: session.client.withKey(key), isSubAgent });
    if (!(this.mustReportFirst || session.hasSeveralKeys || (isAtGateway && isSubAgent))) return;
    // Elsewhere the model may answer anyway. Each call reports again first, and fails if that fails.
    await (isAtGateway ? session.flush() : session.flushIfAvailable());
  }
}

export async function emit(
  { options, session }: Turn,
  writer: ProcessInputStepArgs["writer"],
  events: WardkeyEvent[],
): Promise<void> {
  for (const event of events) {
    // Transient, or memory would keep every tick of the cost as a part of the reply.
    await writer?.custom({ type: "data-wardkey", data: event, transient: true });
    try {
      await options.onEvent?.(event, { session: session.id, run: session.run });
    } catch (fault) {
      process.emitWarning(`Wardkey's onEvent handler threw ${fault}`);
    }
  }
}
