// Reads and writes the SDK's approval parts. A history may come from a browser, so what this file
// finds is only a pointer to an action, which the server must confirm.
import type { ModelMessage, ToolApprovalResponse, ToolCallPart, ToolModelMessage } from "ai";
import { partsOf } from "./messages.js";

/** The reason of an approval response that only asks Wardkey again, and is nobody's yes. */
const RESUME = "wardkey:resume";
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
  /** Whether a result of the call follows the request. */
  hasResult?: boolean;
}

/** The calls of a history that are paused, oldest first. If several wait for one action, the last. */
export function heldCalls(messages: ModelMessage[]): HeldCall[] {
  return lastOfEachAction(approvalRequests(messages)).filter((request) => !request.response);
}

/**
 * The message to append to a history so that its paused call asks Wardkey again. It approves
 * nothing. Gives undefined if no call waits for that action, as when a notice comes twice.
 */
export function resumeMessage(
  messages: ModelMessage[],
  actionId: string,
): ToolModelMessage | undefined {
  const call = heldCalls(messages).find((held) => held.actionId === actionId);
  if (!call || call.ask === "host") return undefined;
  const { approvalId } = call;
  return {
    role: "tool",
    content: [{ type: "tool-approval-response", approvalId, approved: true, reason: RESUME }],
  };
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
    } else if (part.type === "tool-result") {
      for (const request of requests.values()) {
        request.hasResult ||= request.toolCall.toolCallId === part.toolCallId;
      }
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

/** The person's latest yes or no to each action, wherever in the history it is. */
export function standingAnswers(messages: ModelMessage[]): ApprovalRequest[] {
  const requests = approvalRequests(messages);
  return lastOfEachAction(
    requests.filter(({ response }) => response && response.reason !== RESUME),
  );
}

/**
 * The SDK acts only on the responses in the last message. `useChat` puts a yes beside its call, also
 * if the conversation has gone on since, so this repeats that yes at the end.
 */
export function withLateApprovalLast(messages: ModelMessage[]): ModelMessage[] {
  if (messages.at(-1)?.role !== "assistant") return messages;
  const response = approvalRequests(messages).findLast(
    ({ response, hasResult }) => response?.approved && !hasResult,
  )?.response;
  return response ? [...messages, { role: "tool", content: [response] }] : messages;
}

function lastOfEachAction(requests: ApprovalRequest[]): ApprovalRequest[] {
  return [...new Map(requests.map((request) => [request.actionId, request])).values()];
}
