// A conversation in a form that is the same for every protocol: a list of `role` and `text`, where
// a call also has `call` (its id) and `name`, and a result has the role `tool` and `call`.
import { Refusal } from "./wire.js";

export const said = (role, text) =>
  text ? [{ role: role === "developer" ? "system" : role, text }] : [];

export const called = (call, name, text) => ({ role: "assistant", call, name, text });

export const returned = (call, text) => ({ role: "tool", call, text });

/** Every provider refuses a call without its result, and a result without its call. */
export function paired(conversation) {
  const open = new Set();
  for (const { role, call } of [...conversation, { role: "user" }]) {
    if (role === "user" && open.size) {
      throw new Refusal(`No tool output found for the call ${[...open]}.`);
    }
    if (role === "tool" && !open.delete(call)) {
      throw new Refusal(`No tool call found for the output ${call}.`);
    }
    if (role === "assistant" && call) open.add(call);
  }
  return conversation;
}
