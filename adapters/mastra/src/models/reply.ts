import type { PipelineMessage as Message } from "wardkey-client";
import { message, toolOf } from "./prompt.js";
import { type Part, paragraph } from "./wrapping.js";

type Finish = Extract<Part, { type: "finish" }>;
type ToolCall = Extract<Part, { type: "tool-call" }>;

/** Text and calls, which the pipeline reads; and other parts, which only wait with them. */
type Item = Text | { call: ToolCall } | { other: Part };

interface Text {
  text: string;
  start: Extract<Part, { type: "text-start" }>;
  end?: Part;
}

/**
 * One attempt at a step, gathered from the model's stream. Calls and the finish always wait for the
 * pipeline. The rest waits only if the reply is held.
 */
export class Reply {
  finish: Finish | undefined;
  /** Calls to tools that the pipeline hid. Mastra still knows those tools, and would run them. */
  readonly hidden: ToolCall[] = [];
  readonly #items: Item[] = [];
  readonly #open = new Map<string, Text>();
  readonly #isHeld: boolean;
  readonly #hiddenTools: string[];

  constructor(isHeld: boolean, hiddenTools: string[]) {
    this.#isHeld = isHeld;
    this.#hiddenTools = hiddenTools;
  }

  /** Returns whether the part may go on at once. */
  take(part: Part): boolean {
    switch (part.type) {
      case "finish":
        this.finish = part;
        return false;
      case "tool-input-start":
      case "tool-input-delta":
      case "tool-input-end":
        return false;
      case "text-start":
        this.#open.delete(part.id);
        this.#text(part);
        return !this.#isHeld;
      case "text-delta":
        this.#text({ type: "text-start", id: part.id }).text += part.delta;
        return !this.#isHeld;
      case "text-end":
        this.#text({ type: "text-start", id: part.id }).end = part;
        return !this.#isHeld;
      case "raw":
        return !this.#isHeld;
    }
    if (part.type === "tool-call" && !part.providerExecuted) {
      if (this.#hiddenTools.includes(part.toolName)) this.hidden.push(part);
      else this.#items.push({ call: part });
      return false;
    }
    if (this.#isHeld) this.#items.push({ other: part });
    return !this.#isHeld;
  }

  text(): string {
    return this.#items.map((item) => ("text" in item ? item.text : "")).join("");
  }

  hasStreamedText(): boolean {
    return !this.#isHeld && this.text() !== "";
  }

  messages(): Message[] {
    return this.#items.flatMap((item) => {
      if ("other" in item) return [];
      if ("text" in item) return message("assistant", item.text);
      return message("assistant", item.call.input || "{}", toolOf(item.call));
    });
  }

  /** The tokens used. Version 2 of the interface has numbers, and later ones have totals. */
  usage(): { input_tokens: number; output_tokens: number } | undefined {
    const count = (tokens: unknown) => (tokens as { total?: unknown } | undefined)?.total ?? tokens;
    const input_tokens = count(this.finish?.usage?.inputTokens);
    const output_tokens = count(this.finish?.usage?.outputTokens);
    if (typeof input_tokens !== "number" || typeof output_tokens !== "number") return undefined;
    return { input_tokens, output_tokens };
  }

  /** All that has waited, as the pipeline left it. */
  *release(answer: Message[]): Generator<Part> {
    const kept = new Map(answer.map(({ id, text }) => [id, text]));
    let position = 0;
    let hasCalls = false;
    for (const item of this.#items) {
      if ("other" in item) {
        yield item.other;
        continue;
      }
      const text = kept.get(position++);
      if (text === undefined) continue;
      if ("call" in item) {
        hasCalls = true;
        yield* callParts({ ...item.call, input: text });
      } else if (this.#isHeld) {
        const { id } = item.start;
        yield item.start;
        yield { type: "text-delta", id, delta: text };
        yield item.end ?? { type: "text-end", id };
      }
    }
    const notes = [
      ...answer.flatMap(({ id, text }) => (id == null ? text : [])),
      ...this.hidden.map(({ toolName }) => `Wardkey withheld the call to ${toolName}: ${HIDDEN}.`),
    ];
    if (notes.length) yield* paragraph(notes.join("\n\n"), this.text() !== "");
    if (!this.finish) return;
    yield this.hidden.length && !hasCalls ? { ...this.finish, finishReason: "stop" } : this.finish;
  }

  #text(start: Text["start"]): Text {
    let text = this.#open.get(start.id);
    if (!text) {
      text = { text: "", start };
      this.#open.set(start.id, text);
      this.#items.push(text);
    }
    return text;
  }
}

export const HIDDEN = "the tool is not on offer at this step";

function callParts(call: ToolCall): Part[] {
  const { toolCallId: id, toolName, input } = call;
  return [
    { type: "tool-input-start", id, toolName },
    { type: "tool-input-delta", id, delta: input },
    { type: "tool-input-end", id },
    call,
  ];
}
