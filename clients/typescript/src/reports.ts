import { setTimeout as sleep } from "node:timers/promises";
import type { Input, Wardkey } from "./client.js";

export type Ids = Pick<Input, "session" | "run" | "endUser">;

/** What the server has yet to hear of the texts that one turn's models have read. */
export class Reports {
  readonly #ids: Ids;
  /** One for each key. The same id under another key is another session on the server. */
  readonly #clients: Wardkey[];
  readonly #unsent = new Set<() => Promise<unknown>>();
  readonly #words: string[][] = [];
  #isStalled = false;

  constructor(client: Wardkey, ids: Ids) {
    this.#clients = [client];
    this.#ids = ids;
  }

  get hasSeveralKeys(): boolean {
    return this.#clients.length > 1;
  }

  get isStalled(): boolean {
    return this.#isStalled;
  }

  /** Parallel flushes share one attempt at a report. After a failure the next flush tries again. */
  add(send: (ids: Ids) => Promise<unknown>): void {
    let attempt: Promise<unknown> | undefined;
    const report = () => {
      attempt ??= send(this.#ids)
        .then(() => this.#unsent.delete(report))
        .finally(() => {
          attempt = undefined;
        });
      return attempt;
    };
    this.#unsent.add(report);
  }

  addWords(texts: string[]): void {
    this.#words.push(texts);
    for (const client of this.#clients) this.#addWordsFor(client, texts);
  }

  /** Returns whether the client's key is new to this turn. */
  addKey(client: Wardkey): boolean {
    if (this.#clients.some((known) => known.hasKeyOf(client))) return false;
    this.#clients.push(client);
    for (const texts of this.#words) this.#addWordsFor(client, texts);
    return true;
  }

  async flush(): Promise<void> {
    await Promise.all(Array.from(this.#unsent, (report) => report()));
    if (this.hasSeveralKeys) await this.#shareLabels();
    this.#isStalled = false;
  }

  /** Stops waiting when the time is up. The flush itself goes on. */
  async flushWithin(milliseconds: number): Promise<void> {
    const timeIsUp = sleep(milliseconds, true, { ref: false });
    if (await Promise.race([this.flush(), timeIsUp])) this.#isStalled = true;
  }

  #addWordsFor(client: Wardkey, texts: string[]): void {
    this.add((ids) => client.inform({ ...ids, source: "user", texts }));
  }

  async #shareLabels(): Promise<void> {
    const { session, endUser } = this.#ids;
    const sessions = await Promise.all(
      this.#clients.map(async (client) => ({
        client,
        has: await client.recall({ session, endUser }),
      })),
    );
    const text = "A label of the same session under another key.";
    for (const source of new Set(sessions.flatMap(({ has }) => has))) {
      for (const { client, has } of sessions) {
        if (!has.includes(source)) await client.inform({ ...this.#ids, source, text });
      }
    }
  }
}
