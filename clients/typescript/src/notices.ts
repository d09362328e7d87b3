// Checks a notice's signature, by the Standard Webhooks specification.
import { createHmac, timingSafeEqual } from "node:crypto";
import { hasStrings } from "./answers.js";
import { WardkeyError } from "./errors.js";
import type { JsonObject } from "./json.js";

export interface Notice {
  /** The same for each delivery of one notice. */
  id: string;
  /** `action.approved`, `action.rejected` and so on. */
  type: string;
  timestamp: string;
  /** `id` is the action's. */
  data: JsonObject & { id: string; agent: string; tool: string; state: string };
}

type HeaderFields = Headers | Record<string, string | string[] | undefined>;

/** How far a delivery's time may be from this machine's clock. */
const TOLERANCE_SECONDS = 300;

/** Gives the notice in a request's raw body. Throws `invalid_notice` unless the server sent it just now. */
export function verifyNotice(
  body: string | Uint8Array,
  headers: HeaderFields,
  secret: string | undefined,
): Notice {
  const key = Buffer.from(secret?.replace(/^whsec_/, "") ?? "", "base64");
  if (!key.length) {
    throw new WardkeyError(
      "misconfigured",
      "The notices' secret is empty. Pass the one that `secret_env` names.",
    );
  }
  const id = header(headers, "webhook-id");
  const time = header(headers, "webhook-timestamp");
  const digest = createHmac("sha256", key).update(`${id}.${time}.`).update(body).digest("base64");
  const expected = Buffer.from(`v1,${digest}`);
  const isSigned = header(headers, "webhook-signature")
    .split(" ")
    .map((signature) => Buffer.from(signature))
    .some((given) => given.length === expected.length && timingSafeEqual(given, expected));
  if (!isSigned) throw invalid("Its signature is wrong. Check the secret, and pass the raw body.");
  if (!(Math.abs(Date.now() / 1000 - Number(time)) <= TOLERANCE_SECONDS)) {
    throw invalid("Its time is over five minutes off. It is a replay, or a clock is wrong.");
  }
  const notice = parse(Buffer.from(body).toString());
  if (!hasStrings(notice, "type") || !hasStrings(notice.data, "id")) {
    throw invalid("It names no action. Give no other sender this secret.");
  }
  return { ...notice, id } as unknown as Notice;
}

function header(headers: HeaderFields, name: string): string {
  // Not `instanceof`, since a web framework may bring its own `Headers`.
  const fields =
    typeof headers.get === "function" ? [...(headers as Headers)] : Object.entries(headers);
  return String(fields.find(([field]) => field.toLowerCase() === name)?.[1] ?? "");
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function invalid(cause: string): WardkeyError {
  return new WardkeyError("invalid_notice", `The notice is refused. ${cause}`);
}
