// What the Responses API remembers between calls, and the rules for sending it back.
import { Refusal } from "./wire.js";

const ID_PREFIXES = {
  message: "msg",
  function_call: "fc",
  custom_tool_call: "ctc",
  reasoning: "rs",
};

const storedItems = new Map();
const storedResponses = new Map();
/** For the id of each item ever made, stored or not, the output of its response. */
const siblings = new Map();

export const seal = (id) => Buffer.from(`sealed thought of ${id}`).toString("base64");

export function remember({ id, output, store }, input) {
  for (const item of output) siblings.set(item.id, output);
  if (!store) return;
  for (const item of output) storedItems.set(item.id, item);
  storedResponses.set(id, [...input, ...output]);
}

/** A request's input, with the previous response and each reference filled in as first made. */
export function inputOf({ input, previous_response_id: previous }) {
  if (previous && !storedResponses.has(previous)) {
    throw new Refusal(`Previous response with id '${previous}' not found.`);
  }
  const given = typeof input === "string" ? [{ role: "user", content: input }] : input;
  const items = [...(storedResponses.get(previous) ?? []), ...given.map(resolve)];
  items.forEach(checkId);
  items.forEach(checkKind);
  return items;
}

function resolve(item) {
  const type = item.type ?? (item.role ? "message" : "item_reference");
  const needsStore = type === "item_reference" || (type === "reasoning" && !item.encrypted_content);
  if (!needsStore) return { ...item, type };
  if (storedItems.has(item.id)) return storedItems.get(item.id);
  throw new Refusal(`Item with id '${item.id}' not found.`, 404);
}

function checkId({ id, type, encrypted_content }, index, items) {
  if (!id) return;
  const refuse = (fault) => {
    throw new Refusal(`Item '${id}' of type '${type}' ${fault}.`);
  };
  if (!id.startsWith(ID_PREFIXES[type] ?? "")) refuse(`must begin with '${ID_PREFIXES[type]}'`);
  const earlier = items.slice(0, index).map((item) => item.id);
  if (earlier.includes(id)) refuse("is a duplicate");
  const [first, ...others] = siblings.get(id) ?? [];
  if (type === "reasoning") {
    if (encrypted_content && encrypted_content !== seal(id)) refuse("could not be verified");
    if (!others.some((other) => isSame(other, items[index + 1]))) {
      refuse("was provided without its required following item");
    }
  } else if (first?.type === "reasoning" && !earlier.includes(first.id)) {
    refuse(`was provided without its required 'reasoning' item: '${first.id}'`);
  }
}

/** A result is of its call's kind: a custom tool's is not a function's. */
function checkKind({ type, call_id }, _, items) {
  if (!type.endsWith("_call_output")) return;
  const call = items.find((item) => item.call_id === call_id && item.type.endsWith("_call"));
  if (call && type !== `${call.type}_output`) {
    throw new Refusal(`No tool output found for the ${call.type} ${call_id}.`);
  }
}

/** Mastra sends a call back without its item's id. */
const isSame = (made, sent = {}) =>
  made.id === sent.id || (sent.type === "function_call" && made.call_id === sent.call_id);
