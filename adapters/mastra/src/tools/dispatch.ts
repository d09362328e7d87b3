// One entry into a tool: from Mastra's call, through the client's attempt, to a result or a suspension.
import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { RequestContext } from "@mastra/core/request-context";
import {
  type Action,
  type Call,
  DECLINED,
  exactCopy,
  type JsonObject,
  noEffect,
  RejectedError,
  UnavailableError,
  WardkeyError,
} from "wardkey-client";
import { report, unwrap } from "../errors.js";
import { maySuspend, type Origin, resolveFacts, resolveOption } from "../options.js";
import { originOf, type Turn, turns } from "../turn.js";
import { type Binding, bindArguments, type Parse, withResumeData } from "./arguments.js";
import { type Hold, holdOf, isDecline, type Resumption, readHold } from "./hold.js";
import { type Listed, leftToGateway, pass } from "./mcp.js";

type Suspend = (payload: unknown, options?: object) => unknown;

/** The parts of a tool's context that the guard replaces. */
export interface Suspension extends Resumption {
  suspend: Suspend | undefined;
}

/** One entry into a tool, whichever way Mastra came. */
export interface Entry extends Suspension, Listed {
  tool: string;
  callId: string | undefined;
  input: unknown;
  requestContext: RequestContext | undefined;
  abortSignal: AbortSignal | undefined;
  parse: Parse;
  definition(): unknown;
  /** `judged` is a private copy of what `input` parses to. */
  run(input: unknown, suspension: Suspension, judged: JsonObject): unknown;
}

/** Runs a tool if the server grants this entry or will judge it itself, and at no other time. */
export function dispatch(turn: Turn, entry: Entry): Promise<unknown> {
  return new Dispatch(turn, entry).run();
}

/** Two runs can wait for one action, so the other may have made the call before this one's decline. */
function declineError(action: Action): WardkeyError {
  const wasClaimed = ["claimed", "returned", "failed", "unknown", "reconciled"].includes(
    action.state,
  );
  if (!wasClaimed) return new RejectedError(DECLINED, action);
  const message = "Wardkey: the user declined the call, but it had already been made. Tell them.";
  return new WardkeyError("already_ran", message, action);
}

class Dispatch {
  readonly #turn: Turn;
  readonly #entry: Entry;
  readonly #origin: Origin & { callId: string };
  /** Set if Mastra resumes a call that was held. */
  readonly #hold: Hold | undefined;
  /** Set if Mastra resumes a tool that suspended itself. */
  readonly #resumption: Resumption | undefined;
  /** After the tool's code was entered, a held call or an outage is that code's own failure. */
  #stage: "asking" | "entered" | "passed on" = "asking";

  constructor(turn: Turn, entry: Entry) {
    const {
      tool,
      callId,
      resumeData,
      suspendPayload,
      requestContext = new RequestContext(),
    } = entry;
    const hold = readHold(suspendPayload);
    // A hold that rose from a step or a tool inside this one is that one's to read.
    if (hold?.tool === tool && (!callId || hold.callId === callId)) {
      this.#hold = hold;
      this.#resumption = hold.resumption;
    } else if (resumeData != null && suspendPayload !== undefined) {
      // With no suspension on record, `resumeData` is dropped: a model can write it.
      this.#resumption = { resumeData, suspendPayload };
    }
    this.#turn = turn;
    this.#entry = entry;
    const id = callId ?? this.#hold?.callId ?? randomUUID();
    this.#origin = { ...originOf(turn), tool, callId: id, requestContext };
  }

  async run(): Promise<unknown> {
    const { options } = this.#turn;
    const { tool, suspend } = this.#entry;
    try {
      return await this.#attempt();
    } catch (error) {
      if (this.#stage !== "passed on") await report(options, unwrap(error), this.#origin);
      if (this.#stage !== "asking" || !suspend || !maySuspend(options)) throw error;
      // An outage keeps a held call held: failing it would strand its approval.
      const call = { tool, callId: this.#origin.callId, resumption: this.#resumption };
      const hold = error instanceof UnavailableError ? this.#hold : holdOf(error, call);
      if (!hold) throw error;
      return suspend({ wardkey: hold });
    }
  }

  async #attempt(): Promise<unknown> {
    const [turn, entry, hold, resumption] = [this.#turn, this.#entry, this.#hold, this.#resumption];
    const { session, options } = turn;
    const answer = turn.answer?.actionId === hold?.actionId ? turn.answer : undefined;
    // Whoever wrote it, a decline stops the call. Only the host's is recorded as the end user's.
    if (hold && (hold.isDeclined || isDecline(answer ?? entry.resumeData))) {
      hold.isDeclined = true;
      const how = { isAnswer: answer?.approved === false, reason: answer?.reason };
      throw declineError(await session.decline(hold.actionId, how));
    }

    const given = exactCopy(entry.input ?? {}, "arguments");
    const held = hold && !resumption ? await session.client.get(hold.actionId) : undefined;
    const binding = bindArguments(entry.parse, given, held?.arguments);
    if ("invalid" in binding) return binding.invalid;
    const call = {
      tool: entry.tool,
      arguments: resumption ? withResumeData(binding, resumption) : binding.shown,
      action: await resolveOption("action", options.action, this.#origin),
    };
    const runUnclaimed = () => this.#enter(binding, binding.input(), entry.suspend);
    // A processor that wraps a guarded tool is guarded in turn: two guards, but one call.
    if (turn.running?.passOn({ ...call, callId: entry.callId })) {
      this.#stage = "passed on";
      return runUnclaimed();
    }
    const served = leftToGateway(turn, entry.tool, entry);
    if (served !== undefined) return pass(turn, served, runUnclaimed);

    return this.#claim(binding, {
      ...call,
      ...(await resolveFacts(options, this.#origin)),
      callId: this.#origin.callId,
      approved: answer?.approved && hold?.ask === "end_user" ? answer.actionId : undefined,
      waitSeconds: options.waitSeconds,
      signal: entry.abortSignal,
      definition: entry.definition,
      onPending: (action) => this.#announce(action),
      onUnsaved: (error) => report(options, error, this.#origin),
    });
  }

  async #claim(binding: Binding, call: Call): Promise<unknown> {
    let isSpent = false;
    const passOn = ({ tool, arguments: args, action, callId = call.callId }: Call) => {
      const granted = [call.tool, call.arguments, call.action, call.callId];
      if (isSpent || !isDeepStrictEqual([tool, args, action, callId], granted)) return false;
      isSpent = true;
      return true;
    };
    // The tool's own suspension is put off until its action is settled.
    let suspended: Parameters<Suspend> | undefined;
    const suspend: Suspend = async (payload, options) => {
      suspended = [payload ?? {}, options];
    };

    let failure: { thrown: unknown } | undefined;
    const run = async () => {
      let input: unknown;
      try {
        input = binding.input();
        const running = { tool: call.tool, passOn, confirm: binding.confirm };
        const result = await turns.run({ ...this.#turn, running }, () =>
          this.#enter(binding, input, this.#entry.suspend && suspend),
        );
        return suspended ? { suspended: suspended[0] } : result;
      } catch (thrown) {
        // The client records the tool's own error, and Mastra gets its wrapper back.
        failure = { thrown };
        throw input === undefined ? noEffect(thrown) : unwrap(thrown);
      } finally {
        isSpent = true;
      }
    };
    const outcome = await this.#turn.session.attempt(call, run).catch((error) => {
      throw failure ? failure.thrown : error;
    });
    if ("error" in outcome) throw outcome.error;
    return suspended ? this.#entry.suspend?.(...suspended) : outcome.result;
  }

  #enter({ shown }: Binding, input: unknown, suspend: Suspend | undefined): unknown {
    if (this.#stage === "asking") this.#stage = "entered";
    const { resumeData, suspendPayload } = this.#resumption ?? {};
    return this.#entry.run(
      input,
      { resumeData, suspendPayload, suspend },
      exactCopy(shown, "arguments"),
    );
  }

  /** Without a warning, a host with no handler would see only an empty reply, or a run that hangs. */
  async #announce(action: Action): Promise<void> {
    const { options } = this.#turn;
    await options.onPending?.(action, this.#origin);
    if (options.onPending || options.onError) return;
    const whom = action.ask === "end_user" ? "its end user, or a reviewer" : "a reviewer";
    const waits = options.waitSeconds || (this.#entry.suspend && maySuspend(options));
    const message = waits
      ? `waits for ${whom}: wardkey review ${action.id} --approve`
      : `needs a review (${action.id}), and fails because it cannot wait for one. Give the guard ` +
        "`waitSeconds`, or put the agent in a Mastra instance so that its run can be resumed.";
    process.emitWarning(`\`${this.#entry.tool}\` ${message}`, { type: "Wardkey", code: "pending" });
  }
}
