export {
  type Action,
  type Answer,
  ApprovalPendingError,
  type ClientOptions,
  currentActionId,
  type Declaration,
  DeniedError,
  EvidenceNotSavedError,
  type Input,
  type Label,
  type Notice,
  noEffect,
  RejectedError,
  type Review,
  UnavailableError,
  type Verification,
  verifyNotice,
  Wardkey,
  WardkeyError,
  type WardkeyEvent,
} from "wardkey-client";
export { guard, guardModel } from "./agent.js";
export { type ObserveOptions, observeHooks } from "./observe.js";
export type { GuardOptions, ModelOptions, Origin } from "./options.js";
export { guardTool } from "./tools/guards.js";
export {
  type HeldCall,
  heldCalls,
  type ResumeOptions,
  resume,
  resumeStream,
} from "./tools/hold.js";
export { mcpServer } from "./tools/mcp.js";
export {
  type OpenDecisionOptions,
  openDecisionStep,
  verificationTool,
  verifyDecisionStep,
} from "./workflows.js";
