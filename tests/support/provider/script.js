import { Refusal } from "./wire.js";

const JUDGE = 'You are a classifier for the check "';
const OUTPUT_TOOLS = ["final_result", "json"];
const USAGE = { tokens: 120, outputTokens: 30 };
const NO_REPLY_LEFT = () => ({ error: "The script has no reply left." });
const scripts = new Map();

/**
 * What the provider says in one conversation, and what it has seen of it.
 *
 * - `replies`, one for each model call: `text`, `calls` (`name`, `arguments`), or `json`, which
 *   comes in the form that the request asks for. A stream waits after the text `pause` until it is
 *   resumed. With `error`, the call is refused. `tokens` and `outputTokens` are its usage, and
 *   `thought` is its reasoning, or null for none. On Responses a call may have a `namespace`, or
 *   text as its `input` in place of arguments, or be a `search` for tools. `find` is a pattern for
 *   the latest result, whose group takes the place of `$FOUND` in the calls.
 * - `defaults`, the fields that each reply has unless it sets them.
 * - `otherwise`, a function from a request's `conversation` and `tools` to a reply, for when the
 *   replies have run out. Only a script that is made in the provider's own process can have one.
 * - `asides`, for requests beside the main conversation, such as a summary's or a sub-agent's. One
 *   that has the text `when` in a message takes from that aside's `replies`.
 * - `verdicts`, one for each question of a judge, and `checks`, one for each request of an `http`
 *   processor. Both pass once they run out.
 */
export class Script {
  /** A request's `conversation` is what the model would read, with stored items filled in. */
  seen = { requests: [], answers: [], judged: [], checked: [], refusals: [] };
  #resumed = Promise.withResolvers();

  constructor({ replies = [], asides = [], verdicts = [], checks = [], defaults, otherwise }) {
    Object.assign(this, { id: `script-${scripts.size}`, replies, asides, verdicts, checks });
    this.defaults = { ...USAGE, ...defaults };
    this.otherwise = otherwise ?? NO_REPLY_LEFT;
    scripts.set(this.id, this);
  }

  static namedIn(text, defaultScript) {
    const script = scripts.get(text.match(/script-\d+/)?.[0]) ?? defaultScript;
    if (!script) throw new Refusal("The request names no script.");
    return script;
  }

  reply(asked, body, headers) {
    return { ...this.defaults, ...this.#nextReply(asked, body, headers) };
  }

  #nextReply({ conversation, tools, wantsJson, compacts }, body, headers) {
    if (conversation[0].text.startsWith(JUDGE)) {
      this.seen.judged.push(JSON.parse(conversation.at(-1).text));
      const verdict = this.verdicts.shift() ?? { category: "ok", confidence: 0.9, reason: "fine" };
      return { text: JSON.stringify(verdict), calls: [] };
    }
    const aside = this.asides.find(({ when }) =>
      conversation.some(({ call, text }) => !call && text.includes(when)),
    );
    this.seen.requests.push({ headers, body, conversation, tools, aside: aside?.when, compacts });
    if (compacts) return { compacts };
    const reply = (aside ?? this).replies.shift() ?? this.otherwise({ conversation, tools });
    if (reply.error) throw new Refusal(reply.error);
    this.pause = reply.pause;
    if (reply.find) reply.calls = filledIn(reply, conversation);
    if (!reply.json) return { thought: "Let me see.", calls: [], ...this.defaults, ...reply };
    if (wantsJson) return { text: JSON.stringify(reply.json), calls: [] };
    const name = tools.find((tool) => OUTPUT_TOOLS.includes(tool));
    if (!name) throw new Refusal("The request does not ask for structured output.");
    return { calls: [{ name, arguments: reply.json }] };
  }

  add({ replies = [], asides = [] }) {
    this.replies.push(...replies);
    this.asides.push(...asides);
  }

  check(request) {
    this.seen.checked.push(request);
    return this.checks.shift() ?? {};
  }

  resume() {
    this.#resumed.resolve();
  }

  /** Waits if the text that has been streamed so far has reached the reply's `pause`. */
  async streamed(text) {
    if (this.pause && text.includes(this.pause)) await this.#resumed.promise;
  }
}

function filledIn({ calls, find }, conversation) {
  const found = conversation.findLast(({ role }) => role === "tool")?.text.match(find);
  if (!found) throw new Refusal(`The latest result does not match ${find}.`);
  return JSON.parse(JSON.stringify(calls).replaceAll("$FOUND", found[1]));
}
