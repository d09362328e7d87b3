// Keeps each chat's messages in a file, so that a waiting refund outlasts this process.
import { EventEmitter } from "node:events";
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { ModelMessage } from "ai";

const FOLDER = process.env.CHAT_DATA ?? "wardkey-data/chat";
mkdirSync(FOLDER, { recursive: true });

const latestUpdates = new Map<string, Promise<unknown>>();

/** Emits a chat's id when its messages have changed. */
export const changes = new EventEmitter().setMaxListeners(0);

export function dataFile(name: string): string {
  return join(FOLDER, encodeURIComponent(name));
}

export function loadChat(chat: string): ModelMessage[] {
  const file = dataFile(`${chat}.json`);
  return existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : [];
}

/** Updates of one chat run in order, since a notice may come while the customer writes. */
export function updateChat(
  chat: string,
  update: (messages: ModelMessage[]) => Promise<ModelMessage[]>,
): Promise<ModelMessage[]> {
  async function save() {
    const messages = await update(loadChat(chat));
    writeFileSync(dataFile(`${chat}.draft`), JSON.stringify(messages));
    renameSync(dataFile(`${chat}.draft`), dataFile(`${chat}.json`));
    changes.emit(chat);
    return messages;
  }
  const saved = (latestUpdates.get(chat) ?? Promise.resolve()).then(save, save).finally(() => {
    if (latestUpdates.get(chat) === saved) latestUpdates.delete(chat);
  });
  latestUpdates.set(chat, saved);
  return saved;
}
