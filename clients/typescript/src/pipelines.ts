// What the routes of a pipeline answer.
import { isPlainObject } from "./json.js";

/** What a processor or the gateway reports while a model call is under way. */
export interface WardkeyEvent {
  type: string;
  processor?: string | null;
  // biome-ignore lint/suspicious/noExplicitAny: A processor of your own may emit any JSON, or none.
  data?: any;
}

/** Why a processor stopped a step. */
export interface Abort {
  processor: string;
  phase: string;
  reason: string;
  metadata?: unknown;
  message: string;
  deliver: string;
}

export interface PipelineMessage {
  /** In an answer, the message's place in the request. A message that was added has none. */
  id?: number | null;
  role: "system" | "user" | "assistant" | "tool";
  text: string;
  tool?: { id: string; name: string } | null;
}

interface StageAnswer {
  /** Includes an `abort` event if the stage aborted. */
  events: WardkeyEvent[];
  abort?: Abort | null;
}

export interface PipelineAnswers {
  request: StageAnswer & {
    messages: PipelineMessage[];
    model: string;
    tools: string[];
    hold_reply: boolean;
  };
  reply: StageAnswer & { messages: PipelineMessage[]; retry?: string | null };
  memory: StageAnswer & { texts: string[] };
}

export function isAnswerOf<S extends keyof PipelineAnswers>(
  stage: S,
  value: unknown,
): value is PipelineAnswers[S] {
  if (!isPlainObject(value) || !Array.isArray(value.events)) return false;
  if (stage === "request" && typeof value.hold_reply !== "boolean") return false;
  return Array.isArray(stage === "memory" ? value.texts : value.messages);
}

export function abortEvent({
  processor,
  phase,
  reason,
  metadata,
}: Omit<Abort, "deliver">): WardkeyEvent {
  return { type: "abort", processor, data: { phase, reason, metadata } };
}
