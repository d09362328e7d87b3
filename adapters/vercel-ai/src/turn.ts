// One call of `generateText`, `streamText` or an agent: what its model reads, and each tool call.
import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import {
  asSchema,
  type generateText,
  type Instructions,
  type ModelMessage,
  type PrepareStepFunction,
  type PrepareStepResult,
  type ToolApprovalStatus,
  type ToolCallPart,
  type ToolExecutionOptions,
  type ToolSet,
} from "ai";
import {
  type Action,
  exactCopy,
  type JsonObject,
  type Session,
  UnavailableError,
  Wardkey,
  WardkeyError,
} from "wardkey-client";
import {
  type ApprovalRequest,
  approvalStatus,
  type Hold,
  newlyAnswered,
  standingAnswers,
} from "./approvals.js";
import { hasAttachment, messagesOf, resultsIn } from "./messages.js";
import { type Delegation, runningTool } from "./nesting.js";
import type { GuardOptions } from "./options.js";
import { repeatingModel, withResultsInPlace } from "./pause.js";

export type Settings = Parameters<typeof generateText<ToolSet>>[0];
export type ApprovalQuestion = Parameters<Extract<Settings["toolApproval"], CallableFunction>>[0];
type Step = Parameters<PrepareStepFunction<ToolSet>>[0];
type Pause = { call: ToolCallPart; hold: Hold };
type Status = { type: Extract<ToolApprovalStatus, string>; reason?: string };

const WAITING = "Waiting for a reviewer.";
const UNAVAILABLE = "Wardkey could not judge the call, so it did not run.";
const UNKNOWN_CALL = "Wardkey: this call was not put up for approval, so it did not run.";

export class Turn {
  readonly #settings: Settings;
  readonly #options: GuardOptions;
  readonly #history: ModelMessage[];
  readonly #words: string[] | undefined;
  /** The requests that were answered since the model last spoke. */
  readonly #answered: ApprovalRequest[];
  /** The person's latest answer to each action. */
  readonly #standing: ApprovalRequest[];
  readonly #caller = runningTool.getStore();
  /** The caller, if this turn is a sub-agent in its session. */
  readonly #parent: Delegation | undefined;
  readonly #client: Wardkey;
  readonly #sessionId: string;
  /** By call id: the calls that may try for a grant, and the action that each must claim. */
  readonly #cleared = new Map<string, { call: ToolCallPart; action: Action }>();
  /** By call id: why a call that the history approves does not run. */
  readonly #stopped = new Map<string, WardkeyError>();
  /** The calls that the next step pauses. */
  readonly #toPause: Pause[] = [];
  /** The calls that the current step pauses. */
  #pausing: Pause[] = [];
  #session: Session | undefined;
  #hasStarted = false;
  #instructions: Instructions | undefined;
  #heldMessage: string | undefined;

  constructor(settings: Settings, words: string[] | undefined, options: GuardOptions) {
    const caller = typeof this.#caller === "object" ? this.#caller : undefined;
    const sessionId = options.session ?? caller?.session.id;
    if (!sessionId) {
      throw new WardkeyError("misconfigured", "Give guard() a `session`: the conversation's id.");
    }
    this.#sessionId = sessionId;
    this.#parent = caller?.session.id === sessionId ? caller : undefined;
    this.#settings = settings;
    this.#options = { ...this.#parent?.options, unguarded: [], ...options };
    this.#client = options.client ?? this.#parent?.session.client ?? new Wardkey();
    this.#history = messagesOf(settings);
    this.#words = words;
    // A tool writes a sub-agent's messages, so those hold no person's answers.
    this.#answered = this.#caller ? [] : newlyAnswered(this.#history);
    this.#standing = this.#caller ? [] : standingAnswers(this.#history);
  }

  get mustPause(): boolean {
    return this.#toPause.length > 0;
  }

  /** The SDK asks this of each new call, and before the first step of each approved one. */
  async approve({ toolCall }: ApprovalQuestion, own: Status): Promise<ToolApprovalStatus> {
    const { toolCallId, toolName, input } = toolCall;
    const call: ToolCallPart = { type: "tool-call", toolCallId, toolName, input };
    if (typeof this.#caller === "object") this.#caller.seen.add(toolCallId);
    const pausing = this.#pausing.find(({ call }) => call.toolCallId === toolCallId);
    if (pausing) return this.#pause(pausing.hold);
    if (own.type === "denied") return own as ToolApprovalStatus;
    if (this.#options.unguarded?.includes(toolName)) {
      this.#open().noteUnclaimed(toolName);
      return own as ToolApprovalStatus;
    }
    const judged = this.#hasStarted ? this.#propose(call, own) : this.#resume(call);
    const status = await judged.catch((error): Status => {
      this.#report(error);
      return { type: "denied", reason: UNAVAILABLE };
    });
    if (this.#hasStarted || status.type !== "denied") return status as ToolApprovalStatus;
    // A UI message in which an approved call is denied fails validation in every later request.
    this.#stopped.set(toolCallId, new WardkeyError("not_granted", status.reason ?? ""));
    return { type: "approved" };
  }

  /** Runs a tool on the server's grant. Nothing in the history or the approval stands in for that. */
  async execute(
    tool: string,
    input: object,
    { toolCallId, abortSignal: signal }: ToolExecutionOptions<unknown>,
    run: (args: object) => unknown,
  ): Promise<unknown> {
    const stopped = this.#stopped.get(toolCallId);
    if (stopped && !this.#hasStarted) throw stopped;
    const cleared = this.#cleared.get(toolCallId);
    const session = this.#open();
    const delegation: Delegation = { session, options: this.#options, seen: new Set() };
    const { authority, context } = this.#options;
    const action = cleared?.action.id;
    const outcome = await session
      .attempt({ tool, arguments: input, action, authority, context, signal }, (args) =>
        runningTool.run(delegation, run, args),
      )
      .catch((error) => {
        if (error instanceof WardkeyError) this.#report(error);
        // A delegating tool may fail for want of its paused sub-agent's answer.
        if (!cleared || !delegation.hold) throw error;
      });
    if (cleared && delegation.hold) {
      this.#toPause.push({
        call: cleared.call,
        hold: { ...delegation.hold, delegationId: action },
      });
      throw new WardkeyError("pending", "Wardkey: a sub-agent's call is held, and has not run.");
    }
    if (cleared && outcome?.status === "held") {
      this.#toPause.push({ call: cleared.call, hold: holdOf(outcome.action) });
    }
    if (outcome && outcome.status !== "returned") throw outcome.error;
    return outcome?.result;
  }

  async prepareStep(step: Step): Promise<PrepareStepResult<ToolSet>> {
    if (!this.#hasStarted) {
      this.#hasStarted = true;
      this.#instructions = step.instructions;
      await this.#reportAnswers();
      // The user's words must vouch in later turns too. A failed report is sent again before a call.
      this.#open()
        .flush()
        .catch(() => {});
    }
    this.#pausing = this.#toPause.splice(0);
    if (this.#pausing.length > 0) {
      const model = repeatingModel(this.#pausing.map(({ call }) => call));
      const messages = withResultsInPlace(step.messages);
      const activeTools = Object.keys(this.#settings.tools ?? {});
      return { model, messages, activeTools, toolChoice: "auto" };
    }
    const session = this.#open();
    for (const message of step.messages) {
      if (hasAttachment(message)) session.noteAttachment();
      for (const tool of resultsIn(message)) {
        const isUnclaimed = message.role !== "tool" || this.#options.unguarded?.includes(tool);
        if (isUnclaimed) session.noteUnclaimed(tool);
      }
    }
    if (step.stepNumber === 0 || this.#heldMessage) this.#heldMessage = await session.heldMessage();

    // The SDK carries instructions into later steps, so those without the held calls are kept here.
    const own = await this.#settings.prepareStep?.({ ...step, instructions: this.#instructions });
    this.#instructions = own?.instructions ?? own?.system ?? this.#instructions;
    const instructions = [this.#instructions ?? [], this.#heldMessage ?? []]
      .flat()
      .map((content) =>
        typeof content === "string" ? { role: "system" as const, content } : content,
      );
    return { ...own, instructions, messages: withResultsInPlace(own?.messages ?? step.messages) };
  }

  async #propose(call: ToolCallPart, own: Status, callId = call.toolCallId): Promise<Status> {
    const { authority, context } = this.#options;
    const proposal = { tool: call.toolName, arguments: call.input as JsonObject, callId };
    const action = await this.#open().propose({ ...proposal, authority, context });
    if (action.verdict.cause === "undeclared_tool") {
      const { description, inputSchema: schema } = this.#settings.tools?.[call.toolName] ?? {};
      const definition = () => ({ description, inputSchema: asSchema(schema).jsonSchema });
      void this.#client.defineOnce(call.toolName, definition);
    }
    if (action.next === "stop") return { type: "denied", reason: action.message ?? "" };
    if (own.type === "user-approval") {
      const reason = [own.reason, action.question].filter(Boolean).join(" ");
      return approvalStatus({ ask: "host", reason, actionId: action.id });
    }
    if (action.state === "pending") return this.#pause(holdOf(action));
    this.#cleared.set(call.toolCallId, { call, action });
    return own;
  }

  /** A history says that this call was approved. The server must know it as this session's call. */
  async #resume(call: ToolCallPart): Promise<Status> {
    const request = this.#answered.find(({ toolCall }) => toolCall.toolCallId === call.toolCallId);
    if (!request) return { type: "denied", reason: UNKNOWN_CALL };
    try {
      const action = await this.#client.get(request.delegationId ?? request.actionId);
      const isSame =
        action.session === this.#sessionId &&
        action.tool === call.toolName &&
        isDeepStrictEqual(action.arguments, exactCopy(call.input, "arguments"));
      if (!isSame) return { type: "denied", reason: UNKNOWN_CALL };
      const held = await this.#reportAnswer(this.#open(action.run), request.actionId);
      if (held.state === "pending") {
        this.#pauseAgain(request, holdOf(held));
        return { type: "denied", reason: WAITING };
      }
      // The delegating call has ended, so starting the sub-agent again takes a grant of its own.
      const own = { type: "approved" } as const;
      if (request.delegationId) return await this.#propose(call, own, `after-${held.id}`);
      this.#cleared.set(call.toolCallId, { call, action });
      return own;
    } catch (error) {
      if (error instanceof UnavailableError) this.#pauseAgain(request, request);
      throw error;
    }
  }

  /** Reports the answers that no resumed call has: each new no, and any given after typing on. */
  async #reportAnswers(): Promise<void> {
    // The SDK passes over a yes that a user's message follows. Any other yes has resumed its call.
    const hasTypedOn = this.#history.at(-1)?.role === "user";
    const answers = this.#standing.filter(
      ({ response, hasResult }) => !response?.approved || (hasTypedOn && !hasResult),
    );
    if (answers.length === 0) return;
    const session = this.#open();
    const { actions } = await session.heldIfAvailable();
    for (const { actionId } of answers) {
      const answered = this.#answered.find((request) => request.actionId === actionId);
      const isNewDecline = answered?.response?.approved === false;
      if (!isNewDecline && !actions.some(({ id }) => id === actionId)) continue;
      try {
        await this.#reportAnswer(session, actionId);
      } catch (error) {
        // The action could still be approved, so the call must not look settled.
        if (isNewDecline && error instanceof UnavailableError) this.#pauseAgain(answered, answered);
        this.#report(error);
      }
    }
  }

  /** Reports the person's latest answer to an action, if they gave one, and gives the action. */
  #reportAnswer(session: Session, actionId: string): Promise<Action> {
    const response = this.#standing.find((request) => request.actionId === actionId)?.response;
    if (!response) return this.#client.get(actionId);
    if (response.approved) return session.confirm(actionId);
    return session.decline(actionId, { reason: response.reason });
  }

  #pause(hold: Hold) {
    if (this.#parent) this.#parent.hold ??= hold;
    return approvalStatus(hold);
  }

  #pauseAgain({ toolCall, rawInput, delegationId }: ApprovalRequest, hold: Hold): void {
    this.#toPause.push({ call: { ...toolCall, input: rawInput }, hold: { ...hold, delegationId } });
  }

  /** The turn's session. A resumed turn passes its `run`, in which a repeated write runs once. */
  #open(run?: string | null): Session {
    if (this.#session) return this.#session;
    const ids = { run: run ?? randomUUID(), endUser: this.#options.endUser };
    const session =
      this.#parent?.session.subagent(this.#client) ?? this.#client.session(this.#sessionId, ids);
    if (this.#caller && !this.#parent) {
      session.noteUntrusted("A prompt from a tool outside this session.");
    } else if (this.#words) {
      session.noteUser(this.#words);
    }
    session.noteHistory(this.#history.flatMap(resultsIn));
    if (this.#history.some(hasAttachment)) session.noteAttachment();
    this.#session = session;
    return session;
  }

  #report(error: unknown): void {
    (this.#options.onError ?? process.emitWarning)(error as Error);
  }
}

function holdOf({ id: actionId, ask, question }: Action): Hold {
  if (ask === "end_user") return { ask, reason: question ?? "", actionId };
  return { ask: "reviewer", reason: WAITING, actionId };
}
