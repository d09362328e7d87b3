export type { Action, Held, Label, Verification } from "./answers.js";
export {
  type Call,
  type CallOptions,
  currentActionId,
  MAX_WAIT_SECONDS,
  noEffect,
  type Outcome,
} from "./attempt.js";
export {
  type Answer,
  type Declaration,
  type Input,
  type Recall,
  type Review,
  Wardkey,
} from "./client.js";
export {
  ApprovalPendingError,
  DeniedError,
  EvidenceNotSavedError,
  RejectedError,
  UnavailableError,
  WardkeyError,
} from "./errors.js";
export { batches, exactCopy, hashResult, isPlainObject, type JsonObject, sha256 } from "./json.js";
export type { MemoryWrite } from "./memory.js";
export { type Notice, verifyNotice } from "./notices.js";
export {
  type Abort,
  abortEvent,
  type PipelineAnswers,
  type PipelineMessage,
  type WardkeyEvent,
} from "./pipelines.js";
export { DECLINED, Session, type SessionOptions } from "./session.js";
export type { ClientOptions } from "./transport.js";
