// Who wrote what in Mastra's messages.
import { type MastraDBMessage, MessageList } from "@mastra/core/agent";

/** The texts that a person wrote, among the messages that a host passed in. */
export function userWords(input: unknown): string[] {
  let messages: MastraDBMessage[];
  try {
    messages = new MessageList().add((input ?? []) as string, "input").get.input.db();
  } catch {
    // The run itself says what is wrong with its messages.
    return [];
  }
  let followsResult = false;
  return messages.flatMap((message) => {
    const { role, content } = message;
    if (role === "assistant") {
      const said = content.parts.findLast(
        (part) => part.type === "tool-invocation" || (part.type === "text" && part.text),
      );
      followsResult = said?.type === "tool-invocation";
    }
    // A user's message after a result is where frameworks put that result's attachments.
    if (followsResult || !isFromPerson(message)) return [];
    const texts = content.parts.flatMap((part) => (part.type === "text" ? part.text : []));
    // Retry feedback and other signals, in a transcript that the host has kept.
    return texts.some((text) => SIGNAL.test(text)) ? [] : texts.filter(Boolean);
  });
}

/** The tools' results and errors in these messages. A hosted tool ran at the provider. */
export function results(messages: Partial<MastraDBMessage>[]) {
  return messages
    .flatMap(({ content }) => content?.parts ?? [])
    .flatMap((part) => (part.type === "tool-invocation" ? part : []))
    .filter(({ toolInvocation: { state } }) => state === "result" || state === "output-error")
    .map((part) => ({
      tool: part.toolInvocation.toolName.toWellFormed(),
      isHosted: Reflect.get(part, "providerExecuted") === true,
    }));
}

/** Whether a user has sent a file or an image in these messages. */
export function hasAttachment(messages: Partial<MastraDBMessage>[]): boolean {
  return messages.some(
    ({ role, content }) =>
      role !== "assistant" &&
      (content?.experimental_attachments?.length ||
        content?.parts.some(({ type }) => type === "file")),
  );
}

/** A suspended run's messages. One that memory holds is only a reference. */
export function suspendedMessages(snapshot: Snapshot | undefined): Partial<MastraDBMessage>[] {
  return Object.values(snapshot?.context ?? {}).flatMap(
    (step) => step?.suspendPayload?.__streamState?.messageList?.messages ?? [],
  );
}

type State = { messageList?: { messages?: Partial<MastraDBMessage>[] } };
type Payload = { __streamState?: State; toolCallSuspended?: unknown };
export type ResumeContext = { snapshot?: Snapshot; resumeData?: unknown };
interface Snapshot {
  context?: Record<string, { suspendPayload?: Payload } | undefined>;
}

const SIGNAL = /^\s*<(system-reminder|notification|state|reactive|working-memory)[\s>]/;

function isFromPerson({ role, content: { metadata = {} } }: MastraDBMessage): boolean {
  if (role === "user") return !metadata.systemReminder && !metadata.dynamicAgentsMdReminder;
  const { type } = (metadata.signal ?? {}) as { type?: string };
  return role === "signal" && (type === "user" || type === "user-message");
}
