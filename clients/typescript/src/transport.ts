import { createHmac } from "node:crypto";
import { isIPv4 } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { isProblem } from "./answers.js";
import { UnavailableError, WardkeyError } from "./errors.js";
import { exactCopy, type JsonObject } from "./json.js";

export interface ClientOptions {
  /**
   * The server's address: HTTPS, or HTTP on loopback. Default: `WARDKEY_URL`, or else
   * `http://127.0.0.1:7341`.
   */
  url?: string;
  /** Default: `WARDKEY_KEY`. */
  key?: string;
  /** The limit on one attempt, to the last byte of its answer. Default: 10. */
  timeoutSeconds?: number;
  /** Records the message of a tool's exception, which may hold a secret. Default: only its type. */
  recordErrorMessages?: boolean;
}

export interface Request {
  path: string;
  /** Makes the request a POST. */
  body?: JsonObject;
  /** How long the server was asked to hold its answer back. */
  waitSeconds?: number;
  signal?: AbortSignal;
  /** Makes one attempt, for a request that nothing depends on. */
  isOptional?: boolean;
}

type Check<T> = (value: unknown) => value is T;

const DEFAULT_URL = "http://127.0.0.1:7341";
const MIB = 1024 * 1024;
const MAX_REQUEST_BYTES = 4 * MIB;
const MAX_JSON_BYTES = 16 * MIB;
const MAX_DOWNLOAD_BYTES = 128 * MIB;
const MAX_DETAIL_CHARACTERS = 1000;
const MAX_TIMEOUT_SECONDS = 3600;
const RETRY_DELAYS_MS = [100, 500];

/** Bounded HTTP to one server. Only requests that are safe to repeat may be sent through it. */
export class Transport {
  readonly #base: string;
  readonly #key: string;
  readonly #timeoutSeconds: number;

  constructor({
    url = process.env.WARDKEY_URL || DEFAULT_URL,
    key = process.env.WARDKEY_KEY,
    timeoutSeconds = 10,
  }: ClientOptions) {
    this.#base = parseBase(url);
    if (!key) {
      throw misconfigured(
        "No Wardkey key. Set WARDKEY_KEY, or pass `key` to `Wardkey`. " +
          "To make an agent's: wardkey key create NAME --role agent",
      );
    }
    // Checked here because fetch quotes a malformed header in its error.
    if (!/^[!-~]+$/.test(key)) {
      throw misconfigured("WARDKEY_KEY, or `key`, must be one word of printable ASCII.");
    }
    if (!(timeoutSeconds > 0 && timeoutSeconds <= MAX_TIMEOUT_SECONDS)) {
      throw misconfigured(`timeoutSeconds must be above 0 and at most ${MAX_TIMEOUT_SECONDS}.`);
    }
    this.#key = key;
    this.#timeoutSeconds = timeoutSeconds;
  }

  isAt(address: string): boolean {
    const normal = (url: string) => URL.parse(url)?.href.replace("//localhost:", "//127.0.0.1:");
    return normal(address) === normal(this.#base);
  }

  hasKeyOf(other: Transport): boolean {
    return this.#key === other.#key;
  }

  optionsWith(key: string): ClientOptions {
    return { url: this.#base, key, timeoutSeconds: this.#timeoutSeconds };
  }

  get mcpUrl(): string {
    return `${this.#base}/mcp`;
  }

  /** A tag that only a holder of the key can make, and that tells nothing of the key. */
  seal(text: string): string {
    return createHmac("sha256", this.#key).update(`${this.mcpUrl} ${text}`).digest("hex");
  }

  /** Sends an MCP client's request, once. That client bounds its time. */
  fetchMcp(url: string | URL, init: RequestInit, ids: Record<string, string>): Promise<Response> {
    if (String(url) !== this.mcpUrl) {
      throw misconfigured("The key is sent only to its client's MCP address. Keep that `url`.");
    }
    const headers = { ...Object.fromEntries(new Headers(init.headers)), ...ids };
    headers.authorization = `Bearer ${this.#key}`;
    return fetch(url, { ...init, headers, redirect: "error" });
  }

  async json<T>(check: Check<T>, request: Request): Promise<T> {
    const answer = decode(check, await this.bytes(request, MAX_JSON_BYTES));
    if (answer === undefined) throw new UnavailableError("the answer is not Wardkey's");
    return answer;
  }

  async bytes(request: Request, limit = MAX_DOWNLOAD_BYTES): Promise<Buffer> {
    const body = request.body && JSON.stringify(exactCopy(request.body, "request"));
    if (body && Buffer.byteLength(body) > MAX_REQUEST_BYTES) {
      throw new WardkeyError("too_large", "The request is over the limit of 4 MiB. Send less.");
    }
    for (let attempt = 0; ; attempt++) {
      const outcome = await this.#attempt(request, body, limit);
      if ("bytes" in outcome) return outcome.bytes;
      const delay = RETRY_DELAYS_MS[attempt];
      if (delay === undefined || request.isOptional) throw new UnavailableError(outcome.transient);
      await sleep(delay, undefined, { signal: request.signal });
    }
  }

  async #attempt(
    request: Request,
    body: string | undefined,
    limit: number,
  ): Promise<{ bytes: Buffer } | { transient: string }> {
    const seconds = this.#timeoutSeconds + (request.waitSeconds ?? 0);
    const timeout = AbortSignal.timeout(Math.ceil(seconds * 1000));
    let response: Response;
    let bytes: Buffer | undefined;
    try {
      response = await fetch(this.#base + request.path, {
        method: body ? "POST" : "GET",
        headers: { authorization: `Bearer ${this.#key}`, "content-type": "application/json" },
        body,
        redirect: "manual",
        signal: request.signal ? AbortSignal.any([timeout, request.signal]) : timeout,
      });
      bytes = await readAtMost(response, limit);
    } catch (error) {
      request.signal?.throwIfAborted();
      return { transient: timeout.aborted ? `no answer in ${seconds} s` : networkCode(error) };
    }

    const { ok, status } = response;
    if (!bytes) throw new UnavailableError(`the answer is over ${limit / MIB} MiB`);
    if (ok) return { bytes };
    if (status < 400) throw new UnavailableError("it redirects, and redirects are refused");
    if (status >= 500 || status === 408 || status === 429) return { transient: `HTTP ${status}` };
    const problem = decode(isProblem, bytes);
    if (!problem) throw new UnavailableError(`HTTP ${status}`);
    throw new WardkeyError(
      this.#quote(problem.code, request),
      this.#quote(problem.detail, request),
    );
  }

  /** Errors reach logs and the model, so text from the wire is cut and cleared of secrets. */
  #quote(text: string, request: Request): string {
    return [this.#key, request.body?.claim]
      .filter((secret) => typeof secret === "string")
      .reduce((rest, secret) => rest.replaceAll(secret, "[secret]"), text)
      .slice(0, MAX_DETAIL_CHARACTERS);
  }
}

export function actionPath(id: string, rest: string): string {
  return `/v1/actions/${segment(id, "That is no action id. Pass an action's `id`.")}${rest}`;
}

export function sessionPath(id: string, rest: string): string {
  const complaint = 'That is no session id. It cannot be empty, "." or "..".';
  return `/v1/sessions/${segment(id, complaint)}${rest}`;
}

function segment(id: string, complaint: string): string {
  // Escaping leaves dots alone, and a URL parser would resolve them to another route.
  if (!id || id === "." || id === ".." || !id.isWellFormed()) {
    throw new WardkeyError("invalid_request", complaint);
  }
  return encodeURIComponent(id);
}

/** The address may hold a secret by mistake, so no error repeats it. */
function parseBase(address: string): string {
  const url = URL.parse(address);
  if (!url) throw misconfigured("Set WARDKEY_URL, or pass `url`: the server's full address.");
  if (url.username || url.password || url.search || url.hash) {
    throw misconfigured("The Wardkey address must have no credentials, query or fragment.");
  }
  const host = url.hostname;
  const loopback = ["localhost", "[::1]"].includes(host) || (isIPv4(host) && /^127\./.test(host));
  if (url.protocol !== "https:" && !(url.protocol === "http:" && loopback)) {
    throw misconfigured("The Wardkey address must use HTTPS, or HTTP on loopback.");
  }
  return url.origin + url.pathname.replace(/\/$/, "");
}

async function readAtMost(response: Response, limit: number): Promise<Buffer | undefined> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of response.body ?? []) {
    size += chunk.length;
    if (size > limit) return undefined;
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

function decode<T>(check: Check<T>, bytes: Buffer): T | undefined {
  try {
    const value: unknown = JSON.parse(bytes.toString());
    return check(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** The code alone: a network error can quote the bytes that were exchanged. */
function networkCode(error: unknown): string {
  return (error as { cause?: { code?: string } }).cause?.code ?? "network error";
}

function misconfigured(message: string): WardkeyError {
  return new WardkeyError("misconfigured", message);
}
