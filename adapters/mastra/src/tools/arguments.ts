import { isDeepStrictEqual } from "node:util";
import { exactCopy, isPlainObject, type JsonObject, WardkeyError } from "wardkey-client";
import type { Resumption } from "./hold.js";

/** The validation that Mastra applies on the way into a tool. */
export type Parse = (input: unknown) => { data?: unknown; error?: unknown };

/**
 * Mastra offers no way into a tool that skips its schema, so the guard holds a private input whose
 * parse is exactly what it showed.
 */
export interface Binding {
  /** What is hashed and shown, and what the tool's own code will receive. */
  shown: JsonObject;
  /** Whether parsing leaves `shown` as it is, so that it does not matter if Mastra parses or not. */
  settled: boolean;
  /** A fresh copy of the input. Throws if it no longer parses to `shown`. */
  input(): unknown;
  /** Throws unless a parse, whoever made it, gave `shown`. */
  confirm(parsed: unknown): void;
}

/**
 * `approved` is what the server holds for a resumed call. It is preferred, so that a generated
 * default, such as a random id, is not generated anew and sent to review again.
 */
export function bindArguments(
  parse: Parse,
  given: unknown,
  approved?: JsonObject | null,
): Binding | { invalid: unknown } {
  const parseCopy = (input: unknown) => {
    const { data, error } = parse(exactCopy(input, "arguments"));
    return error ? { error } : { data: exactCopy(data, "arguments") };
  };

  const keepsApproved =
    approved &&
    isDeepStrictEqual(JSON.parse(JSON.stringify(parseCopy(approved))), { data: approved });
  const source = exactCopy(keepsApproved ? approved : (given ?? {}), "arguments");
  const { data: shown, error } = parseCopy(source);
  if (error) return { invalid: error };
  if (!isPlainObject(shown)) {
    throw new WardkeyError("not_json", "A guarded tool takes an object. Wrap its input in one.");
  }

  const settled = isDeepStrictEqual(parseCopy(shown).data, shown);
  const pinned = settled ? shown : source;
  const confirm = (parsed: unknown) => {
    if (parsed && isDeepStrictEqual(exactCopy(parsed, "arguments"), shown)) return;
    throw new WardkeyError(
      "unstable_schema",
      "The tool would get other arguments than those judged. Move any clock or random source " +
        "from its schema into the tool.",
    );
  };
  const input = () => {
    confirm(parseCopy(pinned).data);
    return exactCopy(pinned, "arguments");
  };
  // An unstable schema is refused before a reviewer is asked.
  input();
  return { shown, settled, input, confirm };
}

/** What a tool is resumed with steers it as its arguments do, so it is judged with them. */
export function withResumeData(binding: Binding, resumption: Resumption): JsonObject {
  if (!binding.settled) {
    throw new WardkeyError(
      "unstable_schema",
      "Mastra skips a resumed tool's schema, and this one transforms. Move that into the tool.",
    );
  }
  resumption.resumeData = exactCopy(resumption.resumeData, "resumeData");
  return { ...binding.shown, resumeData: exactCopy(resumption.resumeData, "resumeData") };
}
