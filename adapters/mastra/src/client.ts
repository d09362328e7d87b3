import { randomUUID } from "node:crypto";
import { z } from "zod/v4";
import {
  type Action,
  actionSchema,
  type Label,
  labelsSchema,
  pipelineReplySchema,
  pipelineRequestSchema,
  screenedSchema,
  type Verification,
  verificationSchema,
} from "./answers.js";
import { WardkeyError } from "./errors.js";
import type { JsonObject } from "./json.js";
import { type ClientOptions, Transport } from "./transport.js";

/** One exact call, as a host declares it. */
export interface Declaration {
  session: string;
  tool: string;
  /** As the tool will receive them: with its schema's defaults and transforms applied. */
  arguments: JsonObject;
  run?: string;
  /** Whom the agent acts for. A session belongs to the first that a request names. */
  endUser?: string;
  /** Declaring again with the same session, call id and arguments finds the same action. */
  callId?: string;
  authority?: JsonObject;
  context?: JsonObject;
}

/** Something that a session's model reads, other than a guarded tool's result. */
export interface Input extends Pick<Declaration, "session" | "run" | "endUser"> {
  /** The user's input and the host's own system prompt vouch for their values. A label is set. */
  source: "user" | "system" | Label;
  text?: string;
  /** At most 256, the oldest first. */
  texts?: string[];
  /** What the user chose other than in words, such as a selected order's id. */
  values?: unknown[];
}

export interface Review {
  decision: "approve" | "reject";
  /** A person whom the host authenticated. The evidence marks the name as the host's word. */
  reviewer?: string;
  reason?: string;
  /** How many identical calls the approval covers, where the rule allows several. */
  uses?: number;
  /** Makes an approval vouch for the call's targets in the rest of its session. */
  remember?: "session";
}

/** What the end user said to a call that the policy put to them. */
export interface Answer extends Pick<Review, "decision" | "reason" | "remember"> {
  /** Who answered. It must be the session's end user, if that has one. */
  endUser?: string;
}

/** The server's limit for one request's inputs. */
export const MAX_TEXTS = 256;

/** The longest that one processor may take. */
const PROCESSOR_SECONDS = 120;

/** The tools whose definitions were sent. Not a field: a lone tool makes a client for each call. */
const defined = new Set<string>();

/** A Wardkey server, as seen through one key. Each method names the role that it needs. */
export class Wardkey {
  readonly #transport: Transport;

  constructor(options: ClientOptions = {}) {
    this.#transport = new Transport(options);
  }

  /** Agent. Has a call judged without claiming it. Give its id to a guard as `action`. */
  declare(declaration: Declaration): Promise<Action> {
    return this.propose(declaration);
  }

  /** Agent. Reports what the session's model reads, and gives the session's labels. */
  inform({ session, endUser, ...input }: Input): Promise<Label[]> {
    return this.#tell(session, "inputs", { ...input, end_user: endUser });
  }

  /** Any role. Waits up to `waitSeconds` (at most 60) for a pending or claimed action to move on. */
  async get(
    id: string,
    { waitSeconds, signal }: { waitSeconds?: number; signal?: AbortSignal } = {},
  ): Promise<Action> {
    const path = actionPath(id, waitSeconds ? `?wait=${waitSeconds}` : "");
    return this.#transport.json(actionSchema, { path, waitSeconds, signal });
  }

  /** Reviewer. Pass the action that the person saw: its digest binds the verdict to that call. */
  review(seen: Pick<Action, "id" | "digest">, review: Review): Promise<Action> {
    return this.#post(seen.id, "/review", { ...review, digest: seen.digest });
  }

  /** Agent. Reports the end user's answer to the action that they saw, whose `ask` is `end_user`. */
  answer(seen: Pick<Action, "id" | "digest">, { endUser, ...answer }: Answer): Promise<Action> {
    return this.#post(seen.id, "/answer", { ...answer, end_user: endUser, digest: seen.digest });
  }

  /** Agent or reviewer. Withdraws an action that is not yet claimed. */
  cancel(id: string, reason?: string): Promise<Action> {
    return this.#post(id, "/cancel", { reason });
  }

  /** Reviewer or observer. Says what became of a failed or unknown action. */
  reconcile(
    id: string,
    finding: { effect: "happened" | "none"; reason?: string },
  ): Promise<Action> {
    return this.#post(id, "/reconcile", finding);
  }

  /** Observer. Records the provider's own reference for the effect. */
  recordReceipt(
    id: string,
    receipt: { provider: string; reference: string; details?: JsonObject },
  ): Promise<Action> {
    return this.#post(id, "/receipt", receipt);
  }

  /** Observer. Records what was seen to happen afterwards. */
  recordOutcome(
    id: string,
    outcome: { status: "succeeded" | "failed"; details?: JsonObject },
  ): Promise<Action> {
    return this.#post(id, "/outcome", outcome);
  }

  /** Any role. The action's bundle, a ZIP for `wardkey verify`. */
  async evidence(id: string, { payloads = false, chain = false } = {}): Promise<Uint8Array> {
    const path = actionPath(id, `/evidence?payloads=${payloads}&chain=${chain}`);
    return this.#transport.bytes({ path });
  }

  /** Any role. The server's check of its own bundle; an auditor runs `wardkey verify` instead. */
  async verify(id: string): Promise<Verification> {
    return this.#transport.json(verificationSchema, { path: actionPath(id, "/verification") });
  }

  /** @internal The call id makes the request safe to repeat. */
  propose(
    { callId = randomUUID(), endUser, ...call }: Declaration,
    claim?: string,
  ): Promise<Action> {
    const body = { ...call, call_id: callId, end_user: endUser, claim };
    return this.#transport.json(actionSchema, { path: "/v1/actions", body });
  }

  /** @internal */
  claim(
    id: string,
    call: Declaration,
    claim: string,
    { waitSeconds, signal }: { waitSeconds?: number; signal?: AbortSignal } = {},
  ): Promise<Action> {
    const path = actionPath(id, "/claim");
    const body = { tool: call.tool, arguments: call.arguments, claim, wait: waitSeconds };
    return this.#transport.json(actionSchema, { path, body, waitSeconds, signal });
  }

  /** @internal */
  settle(id: string, report: JsonObject, claim: string, signal?: AbortSignal): Promise<Action> {
    const path = actionPath(id, "/result");
    return this.#transport.json(actionSchema, { path, body: { ...report, claim }, signal });
  }

  /** @internal Shows the server a tool, so that a policy can be drafted for it. Never rejects. */
  async defineOnce(tool: string, definition: () => unknown): Promise<void> {
    const key = this.seal(`definition ${tool}`);
    if (defined.has(key)) return;
    defined.add(key);
    try {
      const body = { tools: { [tool]: definition() } };
      await this.#transport.bytes({ path: "/v1/tool-definitions", body });
    } catch {
      // No call depends on it.
    }
  }

  /** @internal */
  async recordModelCall(body: JsonObject): Promise<void> {
    await this.#transport.json(z.object({}), { path: "/v1/model-calls", body });
  }

  /** @internal */
  pipelineRequest(name: string, body: JsonObject, signal?: AbortSignal) {
    return this.#transport.json(pipelineRequestSchema, {
      ...pipeline(name, "request"),
      body,
      signal,
    });
  }

  /** @internal */
  pipelineReply(name: string, body: JsonObject, signal?: AbortSignal) {
    return this.#transport.json(pipelineReplySchema, { ...pipeline(name, "reply"), body, signal });
  }

  /** @internal */
  screen(name: string, body: JsonObject) {
    return this.#transport.json(screenedSchema, { ...pipeline(name, "memory"), body });
  }

  /** @internal */
  recall(
    { session, endUser }: Pick<Input, "session" | "endUser">,
    read: { tools?: string[]; unclaimed?: string[]; stores?: string[] },
  ): Promise<Label[]> {
    return this.#tell(session, "recalls", { ...read, end_user: endUser });
  }

  /** @internal */
  hasKeyOf(other: Wardkey): boolean {
    return this.#transport.hasKeyOf(other.#transport);
  }

  /** @internal */
  withKey(key: string): Wardkey {
    return new Wardkey(this.#transport.optionsWith(key));
  }

  /** @internal Whether a model with this base URL passes this server's gateway. */
  serves(address: string): boolean {
    return this.#transport.isAt(address.replace(/(\/v1)?\/?$/, ""));
  }

  /** @internal */
  get mcpUrl(): string {
    return this.#transport.mcpUrl;
  }

  /** @internal */
  seal(text: string): string {
    return this.#transport.seal(text);
  }

  /** @internal */
  fetchMcp(url: string | URL, init: RequestInit, ids: Record<string, string>): Promise<Response> {
    return this.#transport.fetchMcp(url, init, ids);
  }

  async #tell(session: string, route: string, body: JsonObject): Promise<Label[]> {
    const id = segment(session, 'That is no session id. It cannot be empty, "." or "..".');
    const path = `/v1/sessions/${id}/${route}`;
    return (await this.#transport.json(labelsSchema, { path, body })).labels;
  }

  async #post(id: string, route: string, body: JsonObject): Promise<Action> {
    return this.#transport.json(actionSchema, { path: actionPath(id, route), body });
  }
}

function pipeline(name: string, route: string) {
  const path = `/v1/pipelines/${encodeURIComponent(name)}/${route}`;
  return { path, waitSeconds: PROCESSOR_SECONDS };
}

function actionPath(id: string, rest: string): string {
  return `/v1/actions/${segment(id, "That is no action id. Pass an action's `id`.")}${rest}`;
}

function segment(id: string, complaint: string): string {
  // Escaping leaves dots alone, and a URL parser would resolve them to another route.
  if (!id || id === "." || id === ".." || !id.isWellFormed()) {
    throw new WardkeyError("invalid_request", complaint);
  }
  return encodeURIComponent(id);
}
