// Between a model's prompt and the flat list of messages that a pipeline reads.
import type { PipelineMessage as Message } from "wardkey-client";
import type { Call } from "./wrapping.js";

type Prompt = Call["prompt"];
type Entry = Prompt[number];
type Piece = Exclude<Entry["content"], string>[number];
type Output = Extract<Piece, { type: "tool-result" }>["output"];

/** A message, and its place in the prompt. It has no piece if it stands for a whole entry. */
export interface Placed {
  message: Message;
  entry: Entry;
  piece?: Piece;
}

export function flatten(prompt: Prompt): Placed[] {
  return prompt.flatMap((entry): Placed[] => {
    const whole = (text: string) => [{ message: message(entry.role, text), entry }];
    if (entry.role === "system") return whole(entry.content);
    const placed = entry.content.flatMap((piece) => {
      const message = read(entry.role, piece);
      return message ? [{ message, entry, piece }] : [];
    });
    // A picture with no words is still a turn, and can be removed.
    return placed.length || entry.role === "tool" ? placed : whole("");
  });
}

/** The prompt as the pipeline left it. What it cannot read stays with the rest of its entry. */
export function rebuild(prompt: Prompt, placed: Placed[], answer: Message[]): Prompt {
  const kept = new Map<Placed, string>();
  const added = new Map<Entry | undefined, Entry[]>();
  const instructions: Entry[] = [];
  let previous: Entry | undefined;
  for (const { id, role, text } of answer) {
    const source = id == null ? undefined : placed[id];
    if (source) {
      kept.set(source, text);
      previous = source.entry;
    } else if (role === "system") {
      instructions.push({ role, content: text });
    } else {
      const entry = { role, content: [{ type: "text", text }] } as Entry;
      added.set(previous, [...(added.get(previous) ?? []), entry]);
    }
  }

  const byEntry = Map.groupBy(placed, ({ entry }) => entry);
  const rebuilt = prompt.flatMap((entry) => [
    ...rebuildEntry(entry, byEntry.get(entry) ?? [], kept),
    ...(added.get(entry) ?? []),
  ]);
  return afterInstructions(rebuilt, [...instructions, ...(added.get(undefined) ?? [])]);
}

/** Adds entries after the first system messages. Some providers take those only at the start. */
export function afterInstructions(prompt: Prompt, entries: Entry[]): Prompt {
  const start = prompt.findIndex(({ role }) => role !== "system");
  return prompt.toSpliced(start < 0 ? prompt.length : start, 0, ...entries);
}

export function message(role: Message["role"], text: string, tool?: Message["tool"]): Message {
  return { role, text: text.toWellFormed(), tool };
}

function rebuildEntry(entry: Entry, own: Placed[], kept: Map<Placed, string>): Entry[] {
  const isUnchanged = own.every((placed) => kept.get(placed) === placed.message.text);
  if (isUnchanged && !endsInStoredReasoning(entry)) return [entry];
  const [text] = own.flatMap((placed) => kept.get(placed) ?? []);
  if (text === undefined) return [];
  if (entry.role === "system") return [{ ...entry, content: text }];

  const content = entry.content.flatMap((piece): Piece[] => {
    // OpenAI would look a stored item up by its id, and read the text from before the change.
    const { itemId, ...openai } = piece.providerOptions?.openai ?? {};
    if (itemId && piece.type === "reasoning") return [];
    const placed = own.find((placed) => placed.piece === piece);
    if (!placed) return [piece];
    const now = kept.get(placed);
    if (now === undefined) return [];
    const providerOptions = itemId ? { ...piece.providerOptions, openai } : piece.providerOptions;
    return [{ ...(now === placed.message.text ? piece : write(piece, now)), providerOptions }];
  });
  if (!own[0]?.piece && text) content.push({ type: "text", text });
  return content.length ? [{ ...entry, content } as Entry] : [];
}

/** So it does after a call was withheld, and OpenAI refuses reasoning without what followed it. */
function endsInStoredReasoning({ role, content }: Entry): boolean {
  if (role !== "assistant") return false;
  return content.findLast((piece) => piece.providerOptions?.openai?.itemId)?.type === "reasoning";
}

function read(role: Entry["role"], piece: Piece): Message | undefined {
  if (piece.type === "text") return message(role, piece.text);
  if (piece.type === "tool-call" && !piece.providerExecuted) {
    return message(role, JSON.stringify(piece.input ?? {}), toolOf(piece));
  }
  if (piece.type === "tool-result" && role === "tool") {
    return message(role, readOutput(piece.output), toolOf(piece));
  }
}

function write(piece: Piece, text: string): Piece {
  if (piece.type === "tool-call") return { ...piece, input: parse(text)?.value ?? {} };
  if (piece.type === "tool-result") return { ...piece, output: writeOutput(piece.output, text) };
  return { ...piece, text } as Piece;
}

function readOutput(output: Output): string {
  if (output.type === "text" || output.type === "error-text") return output.value;
  if (output.type === "content") {
    return output.value.flatMap((item) => (item.type === "text" ? item.text : [])).join("\n");
  }
  // A declined call has a reason and no value.
  return JSON.stringify("value" in output ? (output.value ?? null) : output);
}

function writeOutput(output: Output, text: string): Output {
  if (output.type === "content") {
    const media = output.value.filter(({ type }) => type !== "text");
    return { ...output, value: [{ type: "text", text }, ...media] };
  }
  const json = output.type.endsWith("json") && parse(text);
  if (json) return { ...output, ...json } as Output;
  return { ...output, type: output.type.startsWith("error") ? "error-text" : "text", value: text };
}

export function toolOf(piece: { toolCallId: string; toolName: string }): Message["tool"] {
  return { id: piece.toolCallId, name: piece.toolName };
}

function parse(text: string): { value: unknown } | undefined {
  try {
    return { value: JSON.parse(text) };
  } catch {
    return undefined;
  }
}
