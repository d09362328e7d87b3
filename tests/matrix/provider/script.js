import { Refusal } from "./wire.js";

const JUDGE = 'You are a classifier for the check "';
const OUTPUT_TOOLS = ["final_result", "json"];
const scripts = new Map();

/**
 * What the provider says in one conversation, and what it has seen of it.
 *
 * - `replies`, one for each model call: `text`, `calls` (`name`, `arguments`), or `json`, which
 *   comes in the form that the request asks for. A stream waits after the text `pause` until it is
 *   resumed. With `error`, the call is refused.
 * - `verdicts`, one for each question of a judge, and `checks`, one for each request of an `http`
 *   processor. Both pass once they run out.
 */
export class Script {
  /** A request's `conversation` is what the model would read, with stored items filled in. */
  seen = { requests: [], judged: [], checked: [], refusals: [] };
  #resumed = Promise.withResolvers();

  constructor({ replies, verdicts = [], checks = [] }) {
    Object.assign(this, { id: `script-${scripts.size}`, replies, verdicts, checks });
    scripts.set(this.id, this);
  }

  static namedIn(text) {
    const script = scripts.get(text.match(/script-\d+/)?.[0]);
    if (!script) throw new Refusal("The request names no script.");
    return script;
  }

  reply({ conversation, tools, wantsJson }, body) {
    if (conversation[0].text.startsWith(JUDGE)) {
      this.seen.judged.push(JSON.parse(conversation.at(-1).text));
      const verdict = this.verdicts.shift() ?? { category: "ok", confidence: 0.9, reason: "fine" };
      return { text: JSON.stringify(verdict), calls: [] };
    }
    this.seen.requests.push({ body, conversation });
    const reply = this.replies.shift() ?? { error: "The script has no reply left." };
    if (reply.error) throw new Refusal(reply.error);
    this.pause = reply.pause;
    if (!reply.json) return { thought: "Let me see.", calls: [], ...reply };
    if (wantsJson) return { text: JSON.stringify(reply.json), calls: [] };
    const name = tools.find((tool) => OUTPUT_TOOLS.includes(tool));
    if (!name) throw new Refusal("The request does not ask for structured output.");
    return { calls: [{ name, arguments: reply.json }] };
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
