import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { type Action, isAction } from "./answers.js";
import type { Declaration, Wardkey } from "./client.js";
import { EvidenceNotSavedError, UnavailableError } from "./errors.js";
import { hashResult, type JsonObject } from "./json.js";
import { actionPath } from "./transport.js";

interface Ending {
  status: "returned" | "failed";
  result: unknown;
  effect?: "none";
}

const MAX_REQUEST_WAIT_SECONDS = 30;
const MIN_REQUEST_INTERVAL_MS = 250;
const RELEASE_TIMEOUT_MS = 1000;

/** The requests of one attempt at one call. Its token never leaves this object. */
export class Claim {
  readonly #token = randomUUID();
  readonly #client: Wardkey;
  readonly #call: Declaration;

  constructor(client: Wardkey, call: Declaration) {
    this.#client = client;
    this.#call = call;
  }

  /** Takes no signal, because a grant that nobody reads would need reconciling. */
  propose(): Promise<Action> {
    return this.#client.propose(this.#call, this.#token);
  }

  ask(id: string, waitSeconds?: number, signal?: AbortSignal): Promise<Action> {
    const { tool, arguments: args } = this.#call;
    const body = { tool, arguments: args, claim: this.#token, wait: waitSeconds };
    const path = actionPath(id, "/claim");
    return this.#client.transport.json(isAction, { path, body, waitSeconds, signal });
  }

  /** Asks, through restarts of the server, until the action leaves its state or the time is up. */
  async wait(action: Action, seconds: number, signal?: AbortSignal): Promise<Action> {
    const deadline = performance.now() + seconds * 1000;
    const secondsLeft = () => Math.ceil((deadline - performance.now()) / 1000);
    try {
      for (let left = secondsLeft(); left > 0; left = secondsLeft()) {
        const earliestNext = performance.now() + MIN_REQUEST_INTERVAL_MS;
        try {
          const answer = await this.ask(
            action.id,
            Math.min(left, MAX_REQUEST_WAIT_SECONDS),
            signal,
          );
          if (answer.next !== "wait" || answer.state !== action.state) return answer;
        } catch (error) {
          if (!(error instanceof UnavailableError) || secondsLeft() <= 0) throw error;
        }
        await sleep(Math.max(0, earliestNext - performance.now()), undefined, { signal });
      }
      return action;
    } catch (error) {
      // The server may have granted the claim just as this attempt hung up. If not, it refuses this.
      const release = { status: "failed", effect: "none" };
      await this.#report(action, release, AbortSignal.timeout(RELEASE_TIMEOUT_MS)).catch(() => {});
      signal?.throwIfAborted();
      throw error;
    }
  }

  /** Throws `EvidenceNotSavedError` unless the server acknowledged how the call ended. */
  async settle(action: Action, { result = null, ...rest }: Ending): Promise<Action> {
    try {
      return await this.#report(action, { ...rest, result }).catch((error) => {
        if (error instanceof UnavailableError) throw error;
        // The result itself was refused, for its size or its shape. Its hash still settles.
        return this.#report(action, { ...rest, result_hash: hashResult(result) });
      });
    } catch (error) {
      throw new EvidenceNotSavedError(action, hashResult(result), error);
    }
  }

  #report(action: Action, report: JsonObject, signal?: AbortSignal): Promise<Action> {
    const body = { ...report, claim: this.#token };
    const path = actionPath(action.id, "/result");
    return this.#client.transport.json(isAction, { path, body, signal });
  }
}
