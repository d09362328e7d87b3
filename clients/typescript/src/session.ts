import { type Action, type Held, isHeld } from "./answers.js";
import { attempt, type Call, type CallOptions, type Outcome } from "./attempt.js";
import type { Answer, Declaration, Recall, Wardkey } from "./client.js";
import { UnavailableError, WardkeyError } from "./errors.js";
import { isPlainObject, type JsonObject, latestWithin } from "./json.js";
import { type MemoryWrite, writeMemory } from "./memory.js";
import { abortEvent, isAnswerOf, type PipelineAnswers } from "./pipelines.js";
import { type Ids, Reports } from "./reports.js";
import { sessionPath } from "./transport.js";

export interface SessionOptions {
  /** The turn's id, which has a budget and within which a repeated write runs once. */
  run?: string;
  /** Whom the agent acts for. A session belongs to the first that a request names. */
  endUser?: string;
}

/** What to tell a model of a call that the person declined. */
export const DECLINED = "Wardkey: the user declined the call. Do not repeat it.";

/** The server's limit for one request's inputs. */
const MAX_TEXTS = 256;

const GUARD_WAIT_SECONDS = 300;

/** The longest that one processor may take. */
const PROCESSOR_SECONDS = 120;

/** How long a turn waits for a request that it can do without. */
const MAX_OPTIONAL_MS = 2000;

/**
 * One turn of a conversation. What its model has read is only noted at first, and is reported before
 * the next call. So a turn that calls no tool needs no server.
 */
export class Session {
  readonly client: Wardkey;
  readonly id: string;
  readonly run: string | undefined;
  readonly endUser: string | undefined;
  #reports: Reports;
  #unclaimed = new Set<string>();
  #isSubAgent = false;

  /** Use `client.session`. */
  constructor(client: Wardkey, id: string, { run, endUser }: SessionOptions) {
    this.client = client;
    this.id = id;
    this.run = run;
    this.endUser = endUser;
    this.#reports = new Reports(client, this.ids);
  }

  /** The fields by which the client's methods name this turn. */
  get ids(): Ids {
    return { session: this.id, run: this.run, endUser: this.endUser };
  }

  /** Set for a sub-agent. It shares its supervisor's run, so this is the same id. */
  get parentRun(): string | undefined {
    return this.#isSubAgent ? (this.run ?? this.id) : undefined;
  }

  /** The headers by which a request to the model gateway or the MCP gateway names this turn. */
  get headers(): Record<string, string> {
    const ids = {
      session: this.id,
      run: this.run,
      "parent-run": this.parentRun,
      "end-user": this.endUser,
    };
    const headers: Record<string, string> = {};
    for (const [name, id] of Object.entries(ids)) {
      // A header is bytes, which fetch takes as Latin-1.
      if (id) headers[`x-wardkey-${name}`] = Buffer.from(id).toString("latin1");
    }
    return headers;
  }

  /** A function that runs only what Wardkey grants, and throws for any other call. It waits for a review. */
  guard<A extends object, T>(
    tool: string,
    run: (args: A) => T,
    options: CallOptions = {},
  ): (args: A) => Promise<Awaited<T>> {
    // A host that means to bind the guard must not get an unbound one from an unset variable.
    if ("action" in options && !options.action) {
      throw new WardkeyError("misconfigured", "The guard's `action` is empty. Give it a value.");
    }
    const { waitSeconds = GUARD_WAIT_SECONDS } = options;
    return async (args): Promise<Awaited<T>> => {
      const outcome = await this.attempt({ ...options, waitSeconds, tool, arguments: args }, run);
      if ("error" in outcome) throw outcome.error;
      return outcome.result as Awaited<T>;
    };
  }

  /**
   * Runs a call if Wardkey grants it, with a private copy of the arguments that were judged. A verdict
   * is returned. A fault is thrown, and so is the tool's own exception.
   */
  attempt<A extends object, T>(call: Call<A>, run: (args: A) => T): Promise<Outcome<Awaited<T>>> {
    return attempt(this, call, run);
  }

  /** Has a call judged without claiming it. A later attempt at the same call takes the action up. */
  async propose(call: Omit<Declaration, keyof Ids>): Promise<Action> {
    await this.flush();
    return this.client.declare({ ...call, ...this.ids });
  }

  /** Reports the end user's answer. If somebody has decided already, gives the action as it stands. */
  answer(seen: Pick<Action, "id" | "digest">, answer: Omit<Answer, "endUser">): Promise<Action> {
    const sent = this.client.answer(seen, { ...answer, endUser: this.endUser });
    return this.#unlessTooLate(seen.id, sent);
  }

  /** Reports the end user's yes. It does nothing unless the action is this session's and asks them. */
  async confirm(actionId: string, { remember }: Pick<Answer, "remember"> = {}): Promise<Action> {
    const action = await this.client.get(actionId);
    if (action.session !== this.id || action.ask !== "end_user") return action;
    return this.answer(action, { decision: "approve", remember });
  }

  /**
   * Ends a held call, so that not even a reviewer's approval lets it run. That is the end user's
   * rejection if they were asked, unless `isAnswer` is false. Otherwise the action is cancelled.
   */
  async decline(
    actionId: string,
    { reason, isAnswer = true }: { reason?: string; isAnswer?: boolean } = {},
  ): Promise<Action> {
    let action = await this.client.get(actionId);
    // The id may come from a saved history, which a browser can change.
    if (action.session !== this.id) return action;
    if (isAnswer && action.ask === "end_user") {
      // If the server does not take the answer, the action is cancelled instead.
      action = await this.answer(action, { decision: "reject", reason }).catch(() => action);
    }
    if (action.state !== "pending" && action.state !== "allowed") return action;
    const sent = this.client.cancel(actionId, "The call was declined in the application.");
    return this.#unlessTooLate(actionId, sent);
  }

  /** The session's latest held calls that have not run. */
  async held(): Promise<Held> {
    return this.client.transport.json(isHeld, { path: this.#heldPath() });
  }

  /** The same, for the start of a turn: it tries once, and gives none if the server cannot say. */
  async heldIfAvailable(): Promise<Held> {
    try {
      const path = this.#heldPath();
      const request = { path, isOptional: true, signal: AbortSignal.timeout(MAX_OPTIONAL_MS) };
      return await this.client.transport.json(isHeld, request);
    } catch {
      return { actions: [], message: null };
    }
  }

  /** What to tell the model of those calls on a new turn. Gives nothing if the server cannot say. */
  async heldMessage(): Promise<string | undefined> {
    return (await this.heldIfAvailable()).message ?? undefined;
  }

  /** Calls `store` if Wardkey grants the write, and otherwise throws. A long write is several actions. */
  writeMemory<T>(write: MemoryWrite, store: () => Promise<T>): Promise<T> {
    return writeMemory(this, write, store);
  }

  /** Records a model's response as hashes. The fields are those of `POST /v1/model-calls`. */
  async recordModelCall(fields: JsonObject): Promise<void> {
    const body = {
      session: this.id,
      run: this.run,
      parent_run: this.parentRun,
      end_user: this.endUser,
      ...fields,
    };
    await this.client.transport.json(isPlainObject, { path: "/v1/model-calls", body });
  }

  /** Runs one stage of a pipeline. The fields are those of that stage's route. */
  async runPipeline<S extends keyof PipelineAnswers>(
    name: string,
    stage: S,
    fields: JsonObject,
    signal?: AbortSignal,
  ): Promise<PipelineAnswers[S]> {
    const parent_run = stage === "memory" ? undefined : this.parentRun;
    const answer = await this.client.transport.json((value) => isAnswerOf(stage, value), {
      path: `/v1/pipelines/${encodeURIComponent(name)}/${stage}`,
      body: { session: this.id, run: this.run, parent_run, end_user: this.endUser, ...fields },
      waitSeconds: PROCESSOR_SECONDS,
      signal,
    });
    const { abort, events } = answer;
    if (abort && !events.some(({ type }) => type === "abort")) events.push(abortEvent(abort));
    return answer;
  }

  /** Notes the user's own words, the oldest first. A text that a model wrote is never among them. */
  noteUser(words: string[]): void {
    if (this.#isSubAgent) return;
    const texts = latestWithin(words, MAX_TEXTS);
    // Sent even with no words, since the policy may say that this agent's user is an outsider.
    this.#reports.addWords(texts.length ? texts : [""]);
  }

  /** Notes the tools whose results are in the history. They label a session that has made no call. */
  noteHistory(tools: string[]): void {
    if (tools.length) this.#recall({ tools: [...new Set(tools)] });
  }

  /** Notes the result of a tool that asked for no grant, such as a provider's or a browser's. */
  noteUnclaimed(tool: string): void {
    if (this.#unclaimed.has(tool)) return;
    this.#unclaimed.add(tool);
    this.#recall({ unclaimed: [tool] });
  }

  /** Notes a file or an image in a user's message. The policy describes it as the tool `attachment`. */
  noteAttachment(): void {
    this.noteUnclaimed("attachment");
  }

  /** Notes a text that an outsider may have written. `what` describes it in the evidence. */
  noteUntrusted(what: string): void {
    this.#reports.add((ids) => this.client.inform({ ...ids, source: "untrusted", text: what }));
  }

  /** Notes the parts of memory that the model has read. */
  noteStores(stores: string[]): void {
    if (stores.length) this.#recall({ stores });
  }

  /** Reports all that was noted. Call it before a turn pauses, since it may resume in another process. */
  flush(): Promise<void> {
    return this.#reports.flush();
  }

  /** Flushes, unless the server is down or slow. What it has not heard is sent before the next call. */
  async flushIfAvailable(): Promise<void> {
    try {
      await this.#reports.flushWithin(MAX_OPTIONAL_MS);
    } catch (error) {
      if (!(error instanceof UnavailableError)) throw error;
    }
  }

  /** Whether `flushIfAvailable` has stopped waiting, and no flush has succeeded since. */
  get isStalled(): boolean {
    return this.#reports.isStalled;
  }

  /**
   * The same turn, for a part of it that may have another key. The server keeps a session for each
   * key, so each is told the user's words, and each flush copies labels between them.
   */
  join({
    client = this.client,
    endUser = this.endUser,
    isSubAgent = false,
  }: {
    client?: Wardkey;
    endUser?: string;
    isSubAgent?: boolean;
  }): Session {
    const joined = new Session(client, this.id, { run: this.run, endUser });
    joined.#reports = this.#reports;
    joined.#unclaimed = this.#unclaimed;
    joined.#isSubAgent = isSubAgent || this.#isSubAgent;
    const isNewKey = this.#reports.addKey(client);
    if (isNewKey && isSubAgent) joined.noteUntrusted("A prompt from an agent with another key.");
    return joined;
  }

  /** The same turn, for a sub-agent. A model wrote its prompt, so its `noteUser` does nothing. */
  subagent(client = this.client): Session {
    return this.join({ client, isSubAgent: true });
  }

  /** Whether `join` has brought in another key. */
  get hasSeveralKeys(): boolean {
    return this.#reports.hasSeveralKeys;
  }

  #heldPath(): string {
    const query = this.endUser ? `?${new URLSearchParams({ end_user: this.endUser })}` : "";
    return sessionPath(this.id, `/held${query}`);
  }

  #recall(read: Omit<Recall, keyof Ids>): void {
    this.#reports.add(({ session, endUser }) => this.client.recall({ session, endUser, ...read }));
  }

  async #unlessTooLate(actionId: string, sent: Promise<Action>): Promise<Action> {
    try {
      return await sent;
    } catch (error) {
      if (!(error instanceof WardkeyError && error.code === "wrong_state")) throw error;
      return this.client.get(actionId);
    }
  }
}
