// Reads and writes the SDK's approval parts. A history may come from a browser, so what this file
// finds is only a pointer to an action, which the server must confirm.
import type { ModelMessage, ToolApprovalResponse, ToolCallPart, ToolModelMessage } from "ai";

/** The reason of an approval response that only asks Wardkey again, and is nobody's yes. */
export const RESUME = "wardkey:resume";
const TAG = /^(.*) \[wardkey (reviewer|end_user|host) ([\w-]+)(?: ([\w-]+))?\]$/s;

/** Why a call is paused. It travels in the approval request's `reason`, which UI messages keep. */
export interface Hold {
  /** Who is asked. `host` is the application's own `toolApproval` or `needsApproval`. */
  ask: "reviewer" | "end_user" | "host";
  /** Words that may be shown to the end user. */
  reason: string;
  actionId: string;
  /** If a sub-agent's call is held: the action of the paused call, which started the sub-agent. */
  delegationId?: string;
}

export interface HeldCall extends Hold {
  approvalId: string;
  toolCall: ToolCallPart;
}

export interface ApprovalRequest extends HeldCall {
  /** The input before the tool's schema transformed it. */
  rawInput: unknown;
  response?: ToolApprovalResponse;
}

/** The calls of a history that are paused, oldest first. */
export function heldCalls(messages: ModelMessage[]): HeldCall[] {
  return approvalRequests(messages).filter((request) => !request.response);
}

/**
 * The message to append to a history so that its paused call asks Wardkey again. It approves
 * nothing. Gives undefined if no call waits for that action, as when a notice comes twice.
 */
export function resumeMessage(
  messages: ModelMessage[],
  actionId: string,
): ToolModelMessage | undefined {
  const content: ToolApprovalResponse[] = [];
  for (const { approvalId, ...call } of heldCalls(messages)) {
    if (call.actionId === actionId && call.ask !== "host") {
      content.push({ type: "tool-approval-response", approvalId, approved: true, reason: RESUME });
    }
  }
  return content.length > 0 ? { role: "tool", content } : undefined;
}

export function approvalStatus({ ask, reason, actionId, delegationId }: Hold) {
  const ids = delegationId ? `${actionId} ${delegationId}` : actionId;
  return { type: "user-approval", reason: `${reason} [wardkey ${ask} ${ids}]` } as const;
}

/** The approval requests that a guard made, each with its first response. */
export function approvalRequests(messages: ModelMessage[]): ApprovalRequest[] {
  const calls = new Map<string, ToolCallPart>();
  const requests = new Map<string, ApprovalRequest>();
  for (const part of messages.flatMap(partsOf)) {
    if (part.type === "tool-call") {
      calls.set(part.toolCallId, part);
    } else if (part.type === "tool-approval-request") {
      const toolCall = calls.get(part.toolCallId);
      const [, reason = "", ask, actionId, delegationId] = part.reason?.match(TAG) ?? [];
      if (!toolCall || !actionId) continue;
      const hold = { ask: ask as Hold["ask"], reason, actionId, delegationId };
      const rawInput = part.inputSchemaInput ?? toolCall.input;
      requests.set(part.approvalId, { ...hold, approvalId: part.approvalId, toolCall, rawInput });
    } else if (part.type === "tool-approval-response") {
      const request = requests.get(part.approvalId);
      if (request) request.response ??= part;
    }
  }
  return [...requests.values()];
}

/** The requests that were answered after the model last spoke. */
export function newlyAnswered(messages: ModelMessage[]): ApprovalRequest[] {
  const start = messages.findLastIndex(({ role }) => role === "assistant") + 1;
  const newParts = messages.slice(start).flatMap(partsOf);
  return approvalRequests(messages).filter(
    ({ response }) => response && newParts.includes(response),
  );
}

export function partsOf({ content }: ModelMessage): Exclude<typeof content, string>[number][] {
  return typeof content === "string" ? [{ type: "text", text: content }] : content;
}
