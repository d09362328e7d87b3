import { TripWire } from "@mastra/core/agent";
import type { ProcessInputStepArgs, Processor } from "@mastra/core/processors";
import type { Block, WardkeyEvent } from "./answers.js";
import type { WardkeyError } from "./errors.js";
import { briefGateway, passesGateway, throughGateway } from "./gateway.js";
import { throughPipeline } from "./pipeline.js";
import type { Turn } from "./turn.js";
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
  block?: Block & { message: string };
}

/** The model calls of one run, which come one at a time. */
export class Steps {
  current: Step | undefined;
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
      await (isAtGateway ? briefGateway(model, turn) : turn.briefing.beforeModel());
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
}

export async function emit(
  { options, session, run }: Turn,
  writer: ProcessInputStepArgs["writer"],
  events: WardkeyEvent[],
): Promise<void> {
  for (const event of events) {
    // Transient, or memory would keep every tick of the cost as a part of the reply.
    await writer?.custom({ type: "data-wardkey", data: event, transient: true });
    try {
      await options.onEvent?.(event, { session, run });
    } catch (fault) {
      process.emitWarning(`Wardkey's onEvent handler threw ${fault}`);
    }
  }
}
