import { createHash } from "node:crypto";
import { inspect } from "node:util";
import { WardkeyError } from "./errors.js";

export type JsonObject = Record<string, unknown>;

/** The server's limit. It also ends the walk through a cycle. */
const MAX_DEPTH = 64;

/** A request's 4 MiB, less room for its other fields. */
const MAX_LIST_BYTES = 4 * 1024 * 1024 - 16 * 1024;

/**
 * A deep copy that `JSON.stringify` writes without changing its meaning. A `Date` is written as its
 * ISO string and an `undefined` field is left out; whatever else JSON would alter is refused.
 */
export function exactCopy<T>(value: T, path: string, depth = 0): T {
  const refuse = (what: string) =>
    new WardkeyError("not_json", `${path} is ${what}. Convert it to plain JSON data.`);

  if (depth > MAX_DEPTH) throw refuse(`circular, or over ${MAX_DEPTH} levels deep`);
  if (value === null || typeof value === "boolean") return value;
  if (typeof value === "string") {
    if (!value.isWellFormed()) throw refuse("a string with a lone surrogate");
    return value;
  }
  if (typeof value === "number") {
    if (Object.is(value, -0)) throw refuse("-0");
    if (!Number.isFinite(value)) throw refuse(String(value));
    return value;
  }
  if (value instanceof Date) {
    if (Number.isNaN(value.getTime())) throw refuse("an invalid Date");
    return new Date(value) as T;
  }
  if (Array.isArray(value)) {
    return Array.from(value, (item, index) => exactCopy(item, `${path}[${index}]`, depth + 1)) as T;
  }
  if (!isPlainObject(value)) {
    throw refuse(`of type ${typeof value === "object" ? value.constructor?.name : typeof value}`);
  }
  const fields = Object.entries(value)
    .filter(([, field]) => field !== undefined)
    .map(([key, field]) => [
      exactCopy(key, `A key of ${path}`),
      exactCopy(field, `${path}.${key}`, depth + 1),
    ]);
  return Object.fromEntries(fields);
}

export function isPlainObject(value: unknown): value is JsonObject {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null;
}

/** Splits texts into lists that each fit in a request. One that fits in none is alone in its list. */
export function batches(texts: string[], most: number): string[][] {
  const lists: string[][] = [];
  let room = 0;
  for (const text of texts) {
    const [last, size] = [lists.at(-1), sizeOf(text)];
    const fits = last && last.length < most && size <= room;
    if (fits) last.push(text);
    else lists.push([text]);
    room = (fits ? room : MAX_LIST_BYTES) - size;
  }
  return lists;
}

/** The last texts that fit in one request. None is cut, since half an address is another address. */
export function latestWithin(texts: string[], most: number): string[] {
  const whole = texts
    .map((text) => text.toWellFormed())
    .filter((text) => sizeOf(text) <= MAX_LIST_BYTES);
  return batches(whole.reverse(), most)[0]?.reverse() ?? [];
}

function sizeOf(text: string): number {
  return Buffer.byteLength(JSON.stringify(text)) + 1;
}

/** The hex SHA-256 of a result's JSON, or of its printed form where it has no exact JSON. */
export function hashResult(result: unknown): string {
  try {
    return sha256(JSON.stringify(exactCopy(result ?? null, "result")));
  } catch {
    return sha256(inspect(result, { depth: 64, maxArrayLength: null, maxStringLength: null }));
  }
}

export function sha256(data: string | Uint8Array): string {
  return createHash("sha256").update(data).digest("hex");
}
