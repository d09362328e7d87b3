import { randomUUID } from "node:crypto";
import type { Agent, AgentExecutionOptionsBase } from "@mastra/core/agent";
import type { FullOutput, MastraModelOutput } from "@mastra/core/stream";
import { ApprovalPendingError, isPlainObject, WardkeyError } from "wardkey-client";
import { z } from "zod/v4";
import type { ResumeContext } from "../conversation.js";

/** A tool call that suspended its run to await a reviewer or the end user. */
export interface HeldCall {
  runId: string;
  /** The run's conversation, if it has a memory. */
  threadId?: string;
  resourceId?: string;
  toolCallId: string;
  actionId: string;
  tool: string;
  reviewUrl?: string;
  /** Who is asked: `reviewer` or `end_user`. */
  ask?: string;
  /** If the end user is asked: one plain sentence that is fit to show them. */
  question?: string;
  /** Why the policy holds the call, for the host. */
  reason?: string;
  /** Whether an approval with `remember` could let later calls pass. */
  canRemember?: boolean;
}

/** What the host said, through Mastra's own approval, to the held call of the run that it resumed. */
export type HostAnswer = z.infer<typeof approvalSchema> & { actionId: string };

export type ResumeOptions = Omit<AgentExecutionOptionsBase<unknown>, "runId">;

/**
 * What the guard leaves in a suspension, under the key `wardkey`. It comes back from saved history,
 * so it only says what to ask the server about, and proves nothing.
 */
export type Hold = z.infer<typeof holdSchema>;

/** What a tool that suspended itself is resumed with. */
export type Resumption = z.infer<typeof resumptionSchema>;

const resumptionSchema = z.object({ resumeData: z.unknown(), suspendPayload: z.unknown() });

const holdSchema = z.object({
  actionId: z.string(),
  tool: z.string(),
  callId: z.string(),
  reviewUrl: z.string().optional(),
  ask: z.string().optional(),
  question: z.string().optional(),
  reason: z.string().optional(),
  canRemember: z.boolean().optional(),
  /** Set if an outage kept a decline from the server. */
  isDeclined: z.boolean().optional(),
  resumption: resumptionSchema.optional(),
});

/** What Mastra's `approveToolCall` and `declineToolCall` resume a run with. */
const approvalSchema = z.object({
  approved: z.boolean(),
  reason: z.string().optional().catch(undefined),
});

/** The agent's held calls, from Mastra's storage. */
export async function heldCalls(
  agent: Agent,
  filter?: { threadId?: string; resourceId?: string },
): Promise<HeldCall[]> {
  const { runs } = await agent.listSuspendedRuns(filter);
  return runs.flatMap(({ runId, threadId, resourceId, toolCalls }) =>
    toolCalls.flatMap(({ toolCallId, suspendPayload }) => {
      const hold = findHold(suspendPayload);
      if (!hold || !toolCallId) return [];
      const { callId, isDeclined, resumption, ...shown } = hold;
      return [{ runId, ...(threadId && { threadId, resourceId }), toolCallId, ...shown }];
    }),
  );
}

/**
 * Has the run's held call ask the server again, and generates the rest of the run. If the call is
 * still pending, or a later one is held, the run suspends again.
 */
export async function resume(
  agent: Agent,
  runId: string | undefined,
  options?: ResumeOptions,
): Promise<FullOutput<unknown>> {
  return agent.resumeGenerate(wakeUp(), { ...options, ...(await heldCall(agent, runId)) });
}

/** `resume`, as a stream. */
export async function resumeStream(
  agent: Agent,
  runId: string | undefined,
  options?: ResumeOptions,
): Promise<MastraModelOutput<unknown>> {
  return agent.resumeStream(wakeUp(), { ...options, ...(await heldCall(agent, runId)) });
}

/** What to suspend a run with, if the error says that its call is held. */
export function holdOf(error: unknown, call: Pick<Hold, "tool" | "callId" | "resumption">) {
  if (!(error instanceof ApprovalPendingError)) return undefined;
  const { id, review_url, ask, question, verdict, can_remember } = error.action;
  return {
    ...call,
    actionId: id,
    reviewUrl: review_url ?? undefined,
    ask: ask ?? undefined,
    question: question ?? undefined,
    reason: verdict.reason ?? undefined,
    canRemember: can_remember ?? undefined,
  };
}

export function readHold(suspendPayload: unknown): Hold | undefined {
  if (isPlainObject(suspendPayload)) return holdSchema.safeParse(suspendPayload.wardkey).data;
}

/** Whether a held call may be resumed with this. */
export function isWakeUp(resumeData: unknown): boolean {
  if (!isPlainObject(resumeData)) return false;
  return typeof resumeData.wardkey === "string" || typeof resumeData.approved === "boolean";
}

export function isDecline(resumeData: unknown): boolean {
  return approvalSchema.safeParse(resumeData).data?.approved === false;
}

/** Binds an answer to the action that the run was suspended on, if it was suspended on one. */
export function hostAnswer({ resumeData, snapshot }: ResumeContext = {}): HostAnswer | undefined {
  const approval = approvalSchema.safeParse(resumeData).data;
  const [hold] = Object.values(snapshot?.context ?? {}).flatMap(
    (step) => findHold(step?.suspendPayload?.toolCallSuspended) ?? [],
  );
  return approval && hold && { ...approval, actionId: hold.actionId };
}

/** Unique, so that a workflow tool that is woken twice makes two actions, not one replayed. */
function wakeUp(): { wardkey: string } {
  return { wardkey: randomUUID() };
}

/** Each level of delegation wraps a sub-agent's payload once more. */
function findHold(payload: unknown): Hold | undefined {
  if (isPlainObject(payload)) return readHold(payload) ?? findHold(payload.suspendPayload);
}

async function heldCall(agent: Agent, runId: string | undefined) {
  const held = (await heldCalls(agent)).find((call) => call.runId === runId);
  if (held) return { runId: held.runId, toolCallId: held.toolCallId };
  throw new WardkeyError(
    "not_held",
    `Run ${runId} has no held call. It was resumed already, or is not in this agent's storage.`,
  );
}
