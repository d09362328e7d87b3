export { guard, guardModel } from "./agent.js";
export type { Action, Label, Verification, WardkeyEvent } from "./answers.js";
export { type Answer, type Declaration, type Input, type Review, Wardkey } from "./client.js";
export {
  ApprovalPendingError,
  DeniedError,
  EvidenceNotSavedError,
  RejectedError,
  UnavailableError,
  WardkeyError,
} from "./errors.js";
export { type HeldCall, heldCalls, type ResumeOptions, resume, resumeStream } from "./hold.js";
export { mcpServer } from "./mcp.js";
export { type ObserveOptions, observeHooks } from "./observe.js";
export {
  type OpenDecisionOptions,
  openDecisionStep,
  verificationTool,
  verifyDecisionStep,
} from "./steps.js";
export { guardTool } from "./tool.js";
export type { ClientOptions } from "./transport.js";
export {
  currentActionId,
  type GuardOptions,
  type ModelOptions,
  noEffect,
  type Origin,
} from "./turn.js";
