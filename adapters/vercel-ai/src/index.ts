export * from "wardkey-client";
export { type HeldCall, heldCalls, resumeMessage } from "./approvals.js";
export { guard } from "./guard.js";
export type { GuardOptions } from "./options.js";
