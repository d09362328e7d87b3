import { type Input, MAX_TEXTS, type Wardkey } from "./client.js";
import { latestWithin } from "./json.js";

/** Whose session it is, and the turn in it. */
export type Ids = Pick<Input, "session" | "run" | "endUser">;

type Errand = () => Promise<unknown>;

/**
 * What the server has yet to hear of the texts that a turn's models have read. Little is sent until
 * it matters, and whatever needs it fails until it has arrived.
 */
export class Briefing {
  readonly #ids: Ids;
  /** One for each key. The same id under another key is another session on the server. */
  readonly #clients: [Wardkey, ...Wardkey[]];
  readonly #beforeCall = new Set<Errand>();
  readonly #beforeModel = new Set<Errand>();
  readonly #unclaimed = new Set<string>();
  #texts: string[] | undefined;

  constructor(client: Wardkey, ids: Ids) {
    this.#clients = [client];
    this.#ids = ids;
  }

  /** The user's own words, the oldest first. */
  heard(words: string[]): void {
    const texts = latestWithin(words, MAX_TEXTS);
    // Even with no words: the policy may say that this agent's user is an outsider.
    this.#texts = texts.length ? texts : [""];
    for (const client of this.#clients) this.#repeatTo(client);
  }

  /** Results in the history. They label only a session that has made no call of its own. */
  sawResults(names: string[]): void {
    const tools = [...new Set(names)];
    if (tools.length) owe(this.#beforeCall, () => this.#clients[0].recall(this.#ids, { tools }));
  }

  /** The result of a tool that asks for no grant, such as a provider's or a client's. */
  sawUnclaimed(tool: string): void {
    if (this.#unclaimed.has(tool)) return;
    this.#unclaimed.add(tool);
    owe(this.#beforeCall, () => this.#clients[0].recall(this.#ids, { unclaimed: [tool] }));
  }

  /** A text whose history the server cannot know. `what` says so in the evidence. */
  sawUntrusted(client: Wardkey, what: string): void {
    owe(this.#beforeCall, () => client.inform({ ...this.#ids, source: "untrusted", text: what }));
  }

  recalled(client: Wardkey, stores: string[]): void {
    owe(this.#beforeModel, () => client.recall(this.#ids, { stores }));
  }

  /** Takes in a key that works for this turn. */
  include(client: Wardkey, isSubAgent: boolean): void {
    if (this.#clients.some((known) => known.hasKeyOf(client))) return;
    this.#clients.push(client);
    this.#repeatTo(client);
    if (isSubAgent) this.sawUntrusted(client, "A prompt from an agent with another key.");
  }

  /** Whether labels have to be carried between sessions. */
  get isSplit(): boolean {
    return this.#clients.length > 1;
  }

  async beforeModel(): Promise<void> {
    await (this.isSplit ? this.beforeCall() : run(this.#beforeModel));
  }

  async beforeCall(): Promise<void> {
    await run([...this.#beforeModel, ...this.#beforeCall]);
    if (this.isSplit) await this.#shareLabels();
  }

  #repeatTo(client: Wardkey): void {
    const texts = this.#texts;
    if (texts) owe(this.#beforeCall, () => client.inform({ ...this.#ids, source: "user", texts }));
  }

  async #shareLabels(): Promise<void> {
    const read = async (client: Wardkey) => ({ client, has: await client.recall(this.#ids, {}) });
    const sessions = await Promise.all(this.#clients.map(read));
    const all = new Set(sessions.flatMap(({ has }) => has));
    const text = "A label of the same session under another key.";
    const carried = sessions.flatMap(({ client, has }) =>
      [...all]
        .filter((label) => !has.includes(label))
        .map((source) => client.inform({ ...this.#ids, source, text })),
    );
    await Promise.all(carried);
  }
}

/** Parallel calls share one attempt. After a failure the next one tries again. */
function owe(errands: Set<Errand>, send: Errand): void {
  let attempt: Promise<unknown> | undefined;
  const errand = () => {
    attempt ??= send()
      .then(() => errands.delete(errand))
      .finally(() => {
        attempt = undefined;
      });
    return attempt;
  };
  errands.add(errand);
}

function run(errands: Iterable<Errand>): Promise<unknown> {
  return Promise.all(Array.from(errands, (errand) => errand()));
}
