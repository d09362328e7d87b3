import { randomUUID } from "node:crypto";
import {
  type Action,
  hasLabels,
  isAction,
  isVerification,
  type Label,
  type Verification,
} from "./answers.js";
import type { JsonObject } from "./json.js";
import { Session, type SessionOptions } from "./session.js";
import { actionPath, type ClientOptions, sessionPath, Transport } from "./transport.js";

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

/** Where a session's model got text from, other than the calls that the session claimed. */
export interface Recall extends Pick<Declaration, "session" | "endUser"> {
  /** Tools whose results a history brought along. Ignored once the session has made a call. */
  tools?: string[];
  /** Tools that ran with no claim, such as a provider's. */
  unclaimed?: string[];
  /** Parts of memory. */
  stores?: string[];
}

export interface Review {
  decision: "approve" | "reject";
  /** A person whom the host authenticated. The evidence marks the name as the host's word. */
  reviewer?: string;
  /** A private note, which no model is told. */
  reason?: string;
  /** What the agent is told. */
  message?: string;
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

/** The tools whose definitions were sent. A host may make a client for each call. */
const defined = new Set<string>();

/** A Wardkey server, as seen through one key. Each method names the role that it needs. */
export class Wardkey {
  readonly recordErrorMessages: boolean;
  /** @internal */
  readonly transport: Transport;

  constructor(options: ClientOptions = {}) {
    this.transport = new Transport(options);
    this.recordErrorMessages = options.recordErrorMessages ?? false;
  }

  /** Agent. Opens one turn of a conversation. This sends nothing. */
  session(id: string, options: SessionOptions = {}): Session {
    return new Session(this, id, options);
  }

  /** Agent. Has a call judged without claiming it. Give its id to a guard as `action`. */
  declare(declaration: Declaration): Promise<Action> {
    return this.propose(declaration);
  }

  /** Agent. Reports what the session's model reads, and gives the session's labels. */
  inform({ session, endUser, ...input }: Input): Promise<Label[]> {
    return this.#tell(session, "/inputs", { ...input, end_user: endUser });
  }

  /** Agent. Gives the session the labels of what its model has read, and gives all its labels. */
  recall({ session, endUser, ...read }: Recall): Promise<Label[]> {
    return this.#tell(session, "/recalls", { ...read, end_user: endUser });
  }

  /** Any role. Waits up to `waitSeconds` (at most 60) for a pending or claimed action to move on. */
  async get(
    id: string,
    { waitSeconds, signal }: { waitSeconds?: number; signal?: AbortSignal } = {},
  ): Promise<Action> {
    const path = actionPath(id, waitSeconds ? `?wait=${waitSeconds}` : "");
    return this.transport.json(isAction, { path, waitSeconds, signal });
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
    return this.transport.bytes({ path });
  }

  /** Any role. The server's check of its own bundle; an auditor runs `wardkey verify` instead. */
  async verify(id: string): Promise<Verification> {
    return this.transport.json(isVerification, { path: actionPath(id, "/verification") });
  }

  /** Agent. Shows the server a tool, so that a policy can be drafted for it. Never rejects. */
  async defineOnce(tool: string, definition: () => unknown): Promise<void> {
    const key = this.seal(`definition ${tool}`);
    if (defined.has(key)) return;
    defined.add(key);
    try {
      const body = { tools: { [tool]: definition() } };
      await this.transport.bytes({ path: "/v1/tool-definitions", body });
    } catch {
      // No call depends on the definition.
    }
  }

  /** A client of the same server, with another key. */
  withKey(key: string): Wardkey {
    const { recordErrorMessages } = this;
    return new Wardkey({ ...this.transport.optionsWith(key), recordErrorMessages });
  }

  hasKeyOf(other: Wardkey): boolean {
    return this.transport.hasKeyOf(other.transport);
  }

  /** Whether a model with this base URL passes this server's gateway. */
  serves(address: string): boolean {
    return this.transport.isAt(address.replace(/(\/v1)?\/?$/, ""));
  }

  /** The address of the server's MCP gateway. */
  get mcpUrl(): string {
    return this.transport.mcpUrl;
  }

  /** Sends an MCP client's request to `mcpUrl`, with the key and these headers. */
  fetchMcp(
    url: string | URL,
    init: RequestInit,
    headers: Record<string, string>,
  ): Promise<Response> {
    return this.transport.fetchMcp(url, init, headers);
  }

  /** A tag for a text, which only a holder of this key at this address can make. */
  seal(text: string): string {
    return this.transport.seal(text);
  }

  /** @internal The call id makes the request safe to repeat. */
  propose(
    { callId = randomUUID(), endUser, ...call }: Declaration,
    claim?: string,
  ): Promise<Action> {
    const body = { ...call, call_id: callId, end_user: endUser, claim };
    return this.transport.json(isAction, { path: "/v1/actions", body });
  }

  async #tell(session: string, route: string, body: JsonObject): Promise<Label[]> {
    const { labels } = await this.transport.json(hasLabels, {
      path: sessionPath(session, route),
      body,
    });
    return labels;
  }

  async #post(id: string, route: string, body: JsonObject): Promise<Action> {
    return this.transport.json(isAction, { path: actionPath(id, route), body });
  }
}
