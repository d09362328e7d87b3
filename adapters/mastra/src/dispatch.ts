import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { MastraError } from "@mastra/core/error";
import { RequestContext } from "@mastra/core/request-context";
import type { Action } from "./answers.js";
import { type Binding, bindArguments, type Parse } from "./arguments.js";
import { claim, decline, type Outcome, type Permit } from "./claim.js";
import { ApprovalPendingError, UnavailableError, WardkeyError } from "./errors.js";
import { type Hold, type HostAnswer, isDecline, type Resumption, readHold } from "./hold.js";
import { exactCopy, type JsonObject } from "./json.js";
import { type Listed, leftToGateway, pass } from "./mcp.js";
import {
  type GrantedCall,
  maySuspend,
  type Origin,
  report,
  resolveOption,
  type Turn,
  turns,
} from "./turn.js";

export type Suspend = (payload: unknown, options?: object) => unknown;

/** The parts of a tool's context that the guard replaces. */
export interface Suspension {
  suspend: Suspend | undefined;
  resumeData: unknown;
  suspendPayload: unknown;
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

/** An entry, and what the guard made of it. */
interface Call {
  turn: Turn;
  entry: Entry;
  origin: Origin & { tool: string; callId: string };
  resumption: Resumption | undefined;
  /** The host's answer to this entry's hold. */
  answer: HostAnswer | undefined;
}

/** Runs a tool if the server grants this entry or will judge it itself, and at no other time. */
export async function dispatch(turn: Turn, entry: Entry): Promise<unknown> {
  const hold = ownHold(entry);
  const origin = {
    session: turn.session,
    run: turn.run,
    tool: entry.tool,
    callId: entry.callId ?? hold?.callId ?? randomUUID(),
    requestContext: entry.requestContext ?? new RequestContext(),
  };
  const resumption = hold ? hold.resumption : ownResumption(entry);
  const answer = turn.answer?.actionId === hold?.actionId ? turn.answer : undefined;
  const call = { turn, entry, origin, resumption, answer };
  // Whoever wrote it, a decline stops the call. Only the host's is recorded as the end user's.
  if (hold && isDecline(answer ?? entry.resumeData)) hold.isDeclined = true;

  let admitted: () => unknown;
  try {
    admitted = await admit(call, hold);
  } catch (error) {
    await report(turn.options, error, origin);
    const next = nextHold(call, error, hold);
    if (next && entry.suspend && maySuspend(turn.options)) {
      return entry.suspend({ wardkey: next });
    }
    throw error;
  }
  return admitted();
}

/** Does all that comes before the tool, and returns what is left to do. */
async function admit(call: Call, hold: Hold | undefined): Promise<() => unknown> {
  const { turn, entry, origin, resumption } = call;
  const { client, options } = turn;
  const userAnswer = hold?.ask === "end_user" ? call.answer : undefined;
  if (hold?.isDeclined) {
    return decline(client, turn, hold.actionId, userAnswer?.approved ? undefined : userAnswer);
  }
  const given = exactCopy(entry.input ?? {}, "arguments");
  const approved = hold && !resumption ? (await client.get(hold.actionId)).arguments : undefined;
  const binding = bindArguments(entry.parse, given, approved);
  if ("invalid" in binding) return () => binding.invalid;
  const shown = resumption ? withResumeData(binding, resumption) : binding.shown;

  const declared = await resolveOption("action", options.action, origin);
  const asked = { tool: origin.tool, callId: origin.callId, arguments: shown, declared };

  const run = () => entry.run(binding.input(), suspension(call, entry.suspend), judged(binding));
  // A processor that wraps a guarded tool is guarded in turn: two guards, but one call.
  if (turn.running?.passOn(asked)) return run;

  const served = leftToGateway(turn, origin.tool, entry);
  if (served !== undefined) {
    return () =>
      pass(turn, served, run).catch(async (thrown) => {
        await report(options, unwrap(thrown), origin);
        throw thrown;
      });
  }

  const { requestContext: _, ...ids } = origin;
  const declaration = {
    ...ids,
    endUser: turn.endUser,
    arguments: shown,
    authority: await resolveOption("authority", options.authority, origin),
    context: await resolveOption("context", options.context, origin),
  };
  await turn.briefing.beforeCall();
  const answer = await claim(client, declaration, {
    declared,
    waitSeconds: options.waitSeconds,
    signal: entry.abortSignal,
    approved: userAnswer?.approved ? userAnswer.actionId : undefined,
    onUndeclared: () => client.defineOnce(origin.tool, entry.definition),
    onHeld: (action) => announceHold(call, action),
  });
  return () => ("recorded" in answer ? answer.recorded : execute(call, binding, asked, answer));
}

/** Otherwise a host with no handler would see only an empty reply, or a run that hangs. */
async function announceHold({ turn: { options }, entry, origin }: Call, action: Action) {
  await options.onPending?.(action, origin);
  if (options.onPending || options.onError) return;
  const { id: actionId, ask } = action;
  const whom = ask === "end_user" ? "its end user, or a reviewer" : "a reviewer";
  const waits = options.waitSeconds || (entry.suspend && maySuspend(options));
  const message = waits
    ? `waits for ${whom}: wardkey review ${actionId} --approve`
    : `needs a review (${actionId}), and fails because it cannot wait for one. Give the guard ` +
      "`waitSeconds`, or put the agent in a Mastra instance so that its run can be resumed.";
  process.emitWarning(`\`${entry.tool}\` ${message}`, { type: "Wardkey", code: "pending" });
}

async function execute(call: Call, binding: Binding, granted: GrantedCall, permit: Permit) {
  const { turn, entry, origin } = call;
  let unspent = true;
  const running = {
    actionId: permit.actionId,
    passOn(inner: GrantedCall) {
      const passes = unspent && isDeepStrictEqual(inner, granted);
      if (passes) unspent = false;
      return passes;
    },
    confirm: binding.confirm,
    errorsWithoutEffect: new Set<unknown>(),
  };
  const settle = (outcome: Outcome) =>
    permit.settle(outcome).catch(async (error) => {
      await report(turn.options, error, origin);
      // The tool's own exception is not replaced; the host has heard of both.
      if (outcome.status === "returned") throw error;
    });

  // The tool's own suspension is put off until its action is settled.
  let suspended: Parameters<Suspend> | undefined;
  const suspend: Suspend = async (payload, options) => {
    suspended = [payload ?? {}, options];
  };

  let effect: "none" | undefined = "none";
  let result: unknown;
  try {
    entry.abortSignal?.throwIfAborted();
    const input = binding.input();
    effect = undefined;
    const context = suspension(call, entry.suspend && suspend);
    result = await turns.run({ ...turn, running }, entry.run, input, context, judged(binding));
  } catch (thrown) {
    const error = unwrap(thrown);
    if (running.errorsWithoutEffect.has(error)) effect = "none";
    await settle({ status: "failed", result: { error: describe(error) }, effect });
    await report(turn.options, error, origin);
    throw thrown;
  } finally {
    unspent = false;
  }
  await settle({ status: "returned", result: suspended ? { suspended: suspended[0] } : result });
  return suspended ? entry.suspend?.(...suspended) : result;
}

/** A hold that rose from a step or a tool inside this one is that one's to read. */
function ownHold({ suspendPayload, tool, callId }: Entry): Hold | undefined {
  const hold = readHold(suspendPayload);
  return hold?.tool === tool && (!callId || hold.callId === callId) ? hold : undefined;
}

/**
 * A model can write `resumeData` among its arguments, and Mastra then skips the schema and tells the
 * tool that it was resumed. Without a suspension on record, it is dropped.
 */
function ownResumption({ resumeData, suspendPayload }: Entry): Resumption | undefined {
  if (resumeData != null && suspendPayload !== undefined) return { resumeData, suspendPayload };
}

/** What a tool is resumed with steers it as its arguments do, so it is judged with them. */
function withResumeData(binding: Binding, resumption: Resumption): JsonObject {
  if (!binding.settled) {
    throw new WardkeyError(
      "unstable_schema",
      "Mastra skips a resumed tool's schema, and this one transforms. Move that into the tool.",
    );
  }
  const resumeData = exactCopy(resumption.resumeData, "resumeData");
  resumption.resumeData = exactCopy(resumeData, "resumeData");
  return { ...binding.shown, resumeData };
}

function judged({ shown }: Binding): JsonObject {
  return exactCopy(shown, "arguments");
}

function suspension({ resumption }: Call, suspend: Suspend | undefined): Suspension {
  return { resumeData: undefined, suspendPayload: undefined, ...resumption, suspend };
}

/** An outage keeps a held call held: failing it would strand its approval. */
function nextHold({ origin, resumption }: Call, error: unknown, hold?: Hold): Hold | undefined {
  if (error instanceof UnavailableError) return hold;
  if (!(error instanceof ApprovalPendingError)) return undefined;
  const { id, review_url, ask, verdict, can_remember } = error.action;
  return {
    actionId: id,
    tool: origin.tool,
    callId: origin.callId,
    reviewUrl: review_url ?? undefined,
    ask: ask ?? undefined,
    reason: verdict.reason ?? undefined,
    canRemember: can_remember ?? undefined,
    resumption,
  };
}

/** Mastra wraps whatever an agent's tool throws. */
function unwrap(error: unknown): unknown {
  const isWrapper = error instanceof MastraError && error.id === "TOOL_EXECUTION_FAILED";
  return isWrapper ? error.cause : error;
}

function describe(error: unknown): unknown {
  return error instanceof Error ? `${error.name}: ${error.message}` : error;
}
